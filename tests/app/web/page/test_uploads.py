"""Tests adding images through the page."""

import shutil

from PIL import Image
from playwright.sync_api import expect
from support.browser_page import (
    choose_files,
    drop_file,
    get_button,
    list_concept_names,
    open_page,
    wait_for_tile_ids,
)

import topclass


def test_report_has_totals_and_every_refusal(page, image_server, discs, draw_disc, tmp_path):
    new_path = draw_disc(tmp_path / "new.png", "green", 500)
    Image.new("RGB", (1920, 10), "red").save(tmp_path / "banner.png")
    with open(tmp_path / "huge.png", "wb") as file:
        file.truncate(75_000_000)
    broken_paths = [tmp_path / f"broken{number}.png" for number in range(4)]
    for path in broken_paths:
        path.write_text("not an image")
    duplicates = [shutil.copy(new_path, tmp_path / "copy.png"), discs.ids[0]]
    open_page(page, image_server)
    files = [new_path, *duplicates, tmp_path / "banner.png", tmp_path / "huge.png", *broken_paths]
    choose_files(page, "Add images", files)
    report = page.locator("#uploads")
    expect(report).to_contain_text("Upload finished")
    expect(report).to_contain_text("2 added, 2 already present, 5 refused")
    expect(report.get_by_role("listitem")).to_have_count(5)
    expect(report.get_by_role("listitem").filter(has_text="huge.png")).to_contain_text("send a smaller file")
    expect(page.locator("#row-count")).to_have_text("122 images")


def test_directory_dropped_on_empty_collection_adds_image_and_reload_asks_during_upload(
    page, start_server, draw_disc, tmp_path
):
    topclass.open(tmp_path / "new", describer="colour-gabor").close()
    server = start_server(tmp_path / "new")
    page.goto(server.url)
    page.get_by_role("heading", name="No images yet").click()  # only a page that was used may ask
    pending_routes = []
    page.route("**/api/images?*", lambda route: pending_routes.append(route))
    draw_disc(tmp_path / "album" / "trip" / "photo.png", "red", 0)
    drop_file(page, tmp_path / "album")
    expect(get_button(page, "Stop")).to_be_visible()
    with page.expect_event("dialog") as prompt:
        page.evaluate("() => setTimeout(() => location.reload())")
    assert prompt.value.type == "beforeunload"
    prompt.value.dismiss()
    pending_routes[0].continue_()
    assert len(wait_for_tile_ids(page)) == 1 and list_concept_names(server) == []
