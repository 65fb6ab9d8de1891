"""Tests that the page offers to import the `localStorage` that format 1 wrote."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser_page import (
    get_button,
    get_dialog,
    list_concept_names,
    open_page,
    wait_for_concept,
    wait_for_tile_ids,
)

import topclass

STORED_ITEMS = json.loads((Path(__file__).parents[3] / "formats" / "1" / "local-storage.json").read_text())


@pytest.fixture
def server(page, start_server, discs, tmp_path, monkeypatch):
    """Return the server of the labelled collection, with `page` open on it and holding the labels."""
    monkeypatch.chdir(tmp_path)  # the storage key contains the collection's name, which is "discs"
    ids = ["/".join(Path(id_).parts[-2:]) for id_ in discs.ids]
    with topclass.open("discs", describer="colour-gabor") as index:
        index.add(ids, discs.vectors, [{"site": "ab"[int(Path(id_).stem) % 2]} for id_ in ids])
    server = start_server("discs", images=Path(discs.ids[0]).parents[1])
    page.goto(f"{server.url}health")
    page.evaluate("items => Object.assign(localStorage, items)", STORED_ITEMS)
    open_page(page, server)
    return server


def test_labels_example_and_filter_are_imported_once(page, server):
    expect(get_dialog(page)).to_contain_text("4 labels (3 yes, 1 no). They refined the model “saved”")
    get_button(page, "Not now").click()
    page.reload()
    page.get_by_label("Concept name").fill("green")
    get_button(page, "Import").click()
    wait_for_concept(page, "green")
    expect(page.locator("#filters")).to_contain_text("site is b")
    concept = server.get("api/concepts/green").json
    assert (concept["positives"], concept["negatives"]) == (["green/0.png", "green/1.png"], ["blue/11.png"])
    stored_example = json.loads(STORED_ITEMS["topclass:discs"])["marks"][0]
    assert [(each["label"], each["picture"]) for each in concept["examples"]] == [
        (True, stored_example["picture"])
    ]

    page.reload()
    wait_for_tile_ids(page)
    assert get_dialog(page).count() == 0 and list_concept_names(server) == ["green"]


def test_labels_of_absent_rows_are_flagged_and_discarded_only_after_confirmation(page, server):
    server.call_api("api/rows/delete", ids=["green/0.png"])
    page.reload()
    expect(get_dialog(page)).to_contain_text("lacks 1 labelled image")
    get_button(page, "Discard…").click()
    assert page.evaluate("() => localStorage.length") == 1
    get_button(page, "Discard labels").click()
    expect(get_dialog(page)).to_have_count(0)
    assert page.evaluate("() => localStorage.length") == 0 and list_concept_names(server) == []
