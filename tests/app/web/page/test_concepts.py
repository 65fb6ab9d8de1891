"""Tests starting, switching, renaming and deleting concepts."""

from playwright.sync_api import expect
from support.browser_page import (
    choose_files,
    choose_menu_item,
    download_export_rows,
    download_file,
    drop_file,
    fetch_saved_labels,
    get_button,
    get_colour,
    get_dialog,
    list_concept_names,
    open_concept,
    open_page,
    wait_for_concept,
    wait_for_tile_ids,
)

import topclass
from topclass.describe import get_describer, open_image


def paste_ids(page, text):
    page.get_by_role("textbox", name="Ids").fill(text)
    get_button(page, "Label Yes").click()


def test_text_search_becomes_concept_on_first_label(page, start_server, discs, tmp_path):
    rows = slice(None, None, 20)
    vectors = get_describer("siglip-base").describe([open_image(id_) for id_ in discs.ids[rows]])
    with topclass.open(tmp_path / "text", describer="siglip-base") as index:
        index.add(discs.ids[rows], vectors, discs.attributes[rows])
    server = start_server(tmp_path / "text")
    open_page(page, server)
    page.keyboard.type("a red circle\n")
    ids = wait_for_concept(page, "a red circle")
    assert [get_colour(id_) for id_ in ids[:2]] == ["red", "red"]
    expect(page.locator(".tile img")).to_have_count(6)
    assert list_concept_names(server) == []

    get_button(page, f"Yes: {ids[0]}").click()
    expect(page.get_by_role("link", name="a red circle 1 labelled yes 0 labelled no")).to_be_visible()
    assert server.get("api/concepts").json["concepts"][0]["text"] == "a red circle"


def test_concepts_can_be_switched_renamed_and_deleted_after_confirmation(page, point_server):
    open_concept(page, point_server, name="other", positives=["b1"])
    get_button(page, "New search").click()
    expect(page.get_by_role("searchbox")).to_be_disabled()
    id_ = wait_for_tile_ids(page)[0]
    get_button(page, f"Find similar: {id_}").click()
    wait_for_concept(page, f"Like {id_}")

    choose_menu_item(page, "Rename…")
    page.keyboard.type("other\n")
    expect(get_dialog(page).get_by_role("alert")).to_contain_text("already a concept")
    get_dialog(page).get_by_label("Name", exact=True).fill("猫 #1?")
    page.keyboard.press("Enter")
    expect(page.locator("#concept-name")).to_have_text("猫 #1?")
    page.reload()
    wait_for_concept(page, "猫 #1?")

    page.get_by_role("link", name="other").click()
    wait_for_concept(page, "other")
    choose_menu_item(page, "Delete…")
    expect(get_dialog(page)).to_contain_text("its 1 label")
    get_button(page, "Cancel").click()
    assert list_concept_names(point_server) == ["other", "猫 #1?"]
    choose_menu_item(page, "Delete…")
    get_button(page, "Delete concept").click()
    expect(page.locator("#concept-list a")).to_have_count(1)
    assert list_concept_names(point_server) == ["猫 #1?"]


def test_example_image_starts_separate_concept_whose_export_is_not_empty(
    page, image_server, discs, draw_disc, tmp_path
):
    red_ids = [id_ for id_ in discs.ids if get_colour(id_) == "red"][:5]
    open_concept(page, image_server, positives=red_ids)
    example = draw_disc(tmp_path / "example.png", "green", 500)
    drop_file(page, example)
    expect(get_button(page, "Add examples to “first”")).to_be_visible()
    get_button(page, "Start a new concept").click()
    assert get_colour(wait_for_concept(page, "Like example")[0]) == "green"
    assert image_server.get("api/concepts/first").json["example_count"] == 0

    get_button(page, "Export").click()
    expect(page.locator("#few-labels")).to_be_visible()
    assert {get_colour(row["id"]) for row in download_export_rows(page)} == {"green"}

    get_button(page, "New search").click()
    choose_files(page, "An image", example)
    wait_for_concept(page, "Like example 2")
    get_button(page, "Yes 1").click()
    page.get_by_role("button", name="Remove example").click()
    get_dialog(page).get_by_role("button", name="Remove example").click()
    expect(page.get_by_role("heading", name="Nothing is labelled Yes yet")).to_be_visible()


def test_pasted_spreadsheet_rows_paths_and_exports_label_only_their_ids(page, point_server):
    new_ids = ["17", "7", "/photos/my cat.jpg", '/photos/"big" dog.jpg', "=sum"]
    point_server.call_api("api/rows", rows=[{"id": id_, "vector": [4] + [0] * 7} for id_ in new_ids])
    open_page(page, point_server)
    get_button(page, "Pasted ids").click()
    paste_ids(page, '17\t7\n"/photos/my cat.jpg"\n/photos/"big" dog.jpg\n=sum\nno such id')
    expect(get_dialog(page).get_by_role("alert")).to_contain_text("Labelled 4 images")
    expect(page.get_by_role("textbox", name="Ids")).to_have_value("no such id")
    get_button(page, "Cancel").click()
    assert fetch_saved_labels(page, point_server, "Pasted%20ids") == (set(new_ids) - {"7"}, set())

    get_button(page, "Export").click()
    export_path = download_file(page, "Download")
    open_concept(page, point_server)
    wait_for_concept(page, "first")
    choose_menu_item(page, "Label by id…")
    paste_ids(page, export_path.read_text())
    expect(get_dialog(page)).to_have_count(0)
    positives, _ = fetch_saved_labels(page, point_server)
    assert len(positives) == len(export_path.read_text().splitlines()) - 1 and "=sum" in positives


def test_downloaded_labels_can_be_imported_into_another_concept(page, point_server):
    open_concept(page, point_server, name="source", positives=["a0"], negatives=["b1"])
    get_button(page, "Concept actions").click()
    labels_path = download_file(page, "Download labels")
    open_concept(page, point_server)
    wait_for_concept(page, "first")
    get_button(page, "Concept actions").click()
    choose_files(page, "Import labels from CSV…", labels_path)
    expect(get_button(page, "No 1")).to_be_visible()
    assert fetch_saved_labels(page, point_server) == ({"a0"}, {"b1"})
