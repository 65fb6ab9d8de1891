"""Tests how rows are filtered, displayed and removed."""

import json
from pathlib import Path

from playwright.sync_api import expect
from support.browser_page import (
    PHONE_VIEWPORT,
    add_filter,
    get_button,
    get_dialog,
    open_concept,
    open_page,
    wait_for_concept,
    wait_for_tile_ids,
)

import topclass
from topclass.describe import get_file_signature


def test_list_and_range_filters_apply_from_start_screen_and_stay_visible(page, point_server, points):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_page(page, point_server)
    add_filter(page, "year", "is in a range", Minimum="2004", Maximum="2009")
    expect(page.locator("#filters")).to_contain_text("180 images")
    add_filter(page, "year", "is none of", Values="2005\n2006")
    expect(page.locator("#filters")).to_contain_text("120 images")
    years = {id_: attributes["year"] for id_, attributes in zip(points.ids, points.attributes, strict=True)}
    ids = wait_for_tile_ids(page)
    get_button(page, f"Find similar: {ids[0]}").click()
    ids += wait_for_concept(page, f"Like {ids[0]}")
    assert {years[id_] for id_ in ids} <= {2004, 2007, 2008, 2009}
    page.reload()
    get_button(page, f"Open {wait_for_tile_ids(page)[-1]}").scroll_into_view_if_needed()
    expect(page.get_by_text("year ≥ 2004 and ≤ 2009 and is not 2005 or 2006")).to_be_in_viewport()

    add_filter(page, "yaer", "is one of", Values="2004")
    expect(page.locator("#filters")).to_contain_text("No image has the attribute “yaer”")
    expect(page.locator("#grid-message")).to_contain_text("A filter is in force")
    get_button(page, "Remove the filter on yaer").click()
    wait_for_tile_ids(page)


def test_details_open_at_top_with_exact_integers_and_escaped_text(page, point_server):
    markup = "<img src=x onerror=alert(1)>"
    attributes = {"post": 2**53 + 1, "<b>": "<i>x</i>"} | {f"field{number}": number for number in range(60)}
    rows = [
        {"id": markup, "vector": [0] * 8, "attributes": attributes},
        {"id": "neighbour", "vector": [0] * 8, "attributes": {"post": 2**53, "<b>": "<i>x</i>"}},
    ]
    point_server.call_api("api/rows", rows=rows)
    open_page(page, point_server, where=json.dumps({"<b>": "<i>x</i>"}))
    for _ in range(2):
        page.keyboard.press("Escape")
        get_button(page, f"Open {markup}").click()
        expect(page.get_by_role("heading", name=markup)).to_be_in_viewport()
        page.get_by_text("field59").scroll_into_view_if_needed()
    assert page.locator("main img, dialog img, i").count() == 0
    get_button(page, "Show only images where post is 9007199254740993").click()
    expect(page.locator(".tile")).to_have_count(1)
    page.reload()
    assert wait_for_tile_ids(page) == [markup]
    expect(page.locator("#filters")).to_contain_text("post is 9007199254740993")


def test_removing_row_asks_first_and_keeps_other_tiles_in_position(page, point_server):
    ids = open_concept(page, point_server, positives=["a0"])
    get_button(page, f"Open {ids[0]}").click()
    get_button(page, "Remove…").click()
    assert point_server.get("api/status").json["count"] == 600
    get_button(page, "Remove row").click()
    expect(page.locator("#row-count")).to_have_text("599 images")
    expect(page.locator(".tile").first).to_contain_text("Removed")
    assert wait_for_tile_ids(page) == ids


def test_missing_files_are_explained_and_url_ids_get_images(page, start_server, draw_disc, tmp_path):
    moved_path = draw_disc(tmp_path / "moved.png", "red", 0)
    with topclass.open(tmp_path / "index") as index:
        index.add([str(moved_path), "cat.jpg"], [[0, 1], [1, 0]], [get_file_signature(moved_path), {}])
    new_path = moved_path.rename(tmp_path / "elsewhere.png")
    server = start_server(tmp_path / "index", url_attribute="url")
    url = f"{server.url}remote.png"
    server.call_api("api/rows", rows=[{"id": url, "vector": [1, 1]}])
    page.route(url, lambda route: route.fulfill(path=new_path))
    open_page(page, server)
    page.wait_for_function("() => document.querySelector('.tile img')?.naturalWidth === 64")
    expect(get_button(page, "Open cat.jpg")).to_contain_text("File not found")
    get_button(page, f"Open {moved_path}").click()
    expect(get_dialog(page)).to_contain_text("moved, changed or deleted")


def test_page_requests_only_own_origin_and_other_origin_cannot_upload(
    page, point_server, image_server, discs
):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    open_page(page, image_server)
    assert all(url.startswith(image_server.url) for url in request_urls)

    other_url = f"{point_server.url}elsewhere"
    page.route(other_url, lambda route: route.fulfill(content_type="text/html", body="<p>"))
    upload = """async ([url, bytes]) => {
        await fetch(url, {method: "POST", mode: "no-cors", body: new Uint8Array(bytes)}).catch(() => {});
    }"""
    arguments = [f"{image_server.url}api/images", [*Path(discs.ids[0]).read_bytes(), 0]]
    for url, expected_count in ((other_url, 120), (image_server.url, 121)):
        page.goto(url)
        page.evaluate(upload, arguments)
        assert image_server.get("api/status").json["count"] == expected_count
