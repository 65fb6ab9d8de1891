"""Tests the page while its server or worker is stopped, or serves another collection."""

import asyncio
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect
from support.browser_page import (
    choose_files,
    fetch_saved_labels,
    get_button,
    open_concept,
    wait_for_tile_ids,
)
from support.web_server import run_in_background

import topclass
import topclass_streams


@contextmanager
def run_worker(url, directory):
    async def serve_shards(on_ready):
        async with topclass_streams.running_worker(url, directory):
            on_ready(None)
            await asyncio.Event().wait()

    with run_in_background(serve_shards):
        yield


def test_label_made_during_server_outage_is_saved_after_restart(page, run_server, point_index):
    with run_server(str(point_index)) as server:
        ids = open_concept(page, server, positives=["a0"])
    get_button(page, f"No: {ids[0]}").click()
    expect(page.locator("#save-state")).to_have_text("Not saved yet")
    with run_server(server.location, port=server.connect().port):
        assert fetch_saved_labels(page, server) == ({"a0"}, {ids[0]})
        assert wait_for_tile_ids(page) == ids


def test_open_tab_writes_nothing_to_collection_rebuilt_at_same_path(page, run_server, point_index, points):
    with run_server(str(point_index)) as server:
        ids = open_concept(page, server, positives=["a0"])
    get_button(page, f"Yes: {ids[0]}").click()
    shutil.rmtree(point_index)
    with topclass.open(point_index) as index:
        index.add(points.ids, points.vectors)
        index.open_concept("first")
    with run_server(server.location, port=server.connect().port):
        expect(page.get_by_role("heading", name="This is a different collection")).to_be_visible()
        expect(page.locator("#save-state")).to_have_text("Not saved")
        get_button(page, "Open the new collection").click()
        expect(page.get_by_role("link", name="first 0 labelled yes 0 labelled no")).to_be_visible()


def test_upload_without_worker_succeeds_and_grid_recovers(
    page, start_server, make_collection_url, draw_disc, tmp_path
):
    url = make_collection_url()
    server = start_server(url, collection_options={"create": True, "shards": 1, "describer": "colour-gabor"})
    page.goto(server.url)
    expect(page.locator("#outage")).to_contain_text("Waiting for a worker")
    expect(page.locator("#grid-message")).to_contain_text("worker")
    choose_files(page, "Add images", draw_disc(tmp_path / "photo.png", "red", 0))
    expect(page.locator("#uploads p")).to_have_text("1 added")
    with run_worker(url, tmp_path / "worker"):
        assert len(wait_for_tile_ids(page)) == 1
        expect(page.locator("#outage")).to_be_hidden()
