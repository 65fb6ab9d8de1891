"""Tests `topclass copy`."""

import asyncio

import pytest
from support.index_contents import read_rows

from topclass_app.collection.factory import open_collection, resolve_location
from topclass_app.reporting import Reporter
from topclass_app.services import collection_copy, paging


class InterruptingReporter(Reporter):
    completed = 0

    def advance_progress(self, step_count):
        self.completed += step_count
        if self.completed == 30:
            raise InterruptedError


def test_copy_transfers_rows_models_and_settings_with_new_metric(cli, line_index):
    cli.run_command("register line up rising.json")
    cli.run_command("copy line second --metric l1")
    cli.run_command("copy second third")
    assert read_rows("third") == read_rows("line")
    assert {"metric": "l1", "models": ["up"]}.items() <= cli.run_json("status third").items()


def test_copy_to_existing_collection_keeps_its_metric(cli, line_index):
    cli.run_command("create second --metric cosine")
    assert "its own metric" in cli.run_command("copy line second").stderr
    assert {"metric": "cosine", "count": 100}.items() <= cli.run_json("status second").items()


def test_copy_rejects_same_collection_and_wrong_width(cli, line_index, album_ids):
    assert "same collection" in cli.run_command("copy line ./line/", code=1).stderr
    assert "width" in cli.run_command("copy line album", code=1).stderr


class TestInterruptedCopy:
    @pytest.fixture(autouse=True)
    def small_pages(self, line_index, monkeypatch):
        monkeypatch.setattr(paging, "_MAX_VALUES_PER_PAGE", 20)
        self.interrupt_copy("second")

    def interrupt_copy(self, location):
        async def copy_rows():
            checkpoint_path = collection_copy.get_checkpoint_path(
                resolve_location("line"), resolve_location(location)
            )
            async with open_collection("line") as source, open_collection(location, create=True) as target:
                await collection_copy.copy_collection(source, target, checkpoint_path, InterruptingReporter())

        with pytest.raises(InterruptedError):
            asyncio.run(copy_rows())

    def test_copy_to_kafka_resumes_without_worker_unless_target_is_recreated(self, cli, make_collection_url):
        url = make_collection_url()
        self.interrupt_copy(url)
        assert cli.run_json(f"copy line {url}")["copied"] == 70
        self.interrupt_copy(url)
        cli.run_command(f"drop {url} --yes")
        assert cli.run_json(f"copy line {url}")["copied"] == 100

    def test_copy_resumes_from_checkpoint_once(self, cli):
        assert cli.run_json("copy line second") == {
            "copied": 70,
            "copied_earlier": 30,
            "models": 0,
            "concepts": 0,
        }
        assert read_rows("second") == read_rows("line")
        assert cli.run_json("copy line second")["copied"] == 100

    def test_copy_with_restart_ignores_checkpoint(self, cli):
        assert cli.run_json("copy line second --restart")["copied"] == 100

    def test_copy_to_dropped_target_ignores_checkpoint(self, cli):
        cli.run_command("drop second --yes")
        cli.run_command("copy line second")
        assert read_rows("second") == read_rows("line")
