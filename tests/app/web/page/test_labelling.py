"""Tests that a label lands on the tile that the user sees, and can be undone."""

from playwright.sync_api import expect
from support.browser_page import (
    PHONE_VIEWPORT,
    fetch_saved_labels,
    get_button,
    open_concept,
    open_page,
    wait_for_tile_ids,
)


def get_tile_boxes(page):
    script = "tiles => tiles.map(tile => [tile.dataset.id, tile.getBoundingClientRect().toJSON()])"
    return dict(page.eval_on_selector_all(".tile", script))


def test_tiles_do_not_move_when_labels_create_concept_and_update_estimate(page, point_server, model):
    point_server.send_request("PUT", "api/models/first", model.to_json())
    ids = open_page(page, point_server, model="first")
    boxes = get_tile_boxes(page)
    for id_ in ids[:2]:
        get_button(page, f"Yes: {id_}").click()
    get_button(page, f"No: {ids[2]}").click()
    expect(page.locator("#estimate")).to_contain_text("About")
    assert get_tile_boxes(page) == boxes
    assert fetch_saved_labels(page, point_server) == (set(ids[:2]), {ids[2]})

    page.reload()
    assert not set(wait_for_tile_ids(page)) & set(ids[:3])
    get_button(page, "Yes 2").click()
    assert wait_for_tile_ids(page) == [ids[1], ids[0]]
    get_button(page, f"Yes: {ids[0]}").click()
    assert fetch_saved_labels(page, point_server) == ({ids[1]}, {ids[2]})


def test_keys_label_only_visible_focused_tile_and_do_not_repeat(page, point_server):
    page.set_viewport_size({"width": 360, "height": 480})
    ids = open_concept(page, point_server, positives=["a0"])
    page.keyboard.press("y")  # no tile has the focus, so this only moves it
    for _ in range(3):
        page.keyboard.down("y")
    page.keyboard.up("y")
    assert fetch_saved_labels(page, point_server) == ({"a0", ids[0]}, set())

    for key in ("Enter", "n"):
        get_button(page, f"No: {ids[1]}").focus()
        page.evaluate("() => scrollTo(0, document.body.scrollHeight)")
        page.keyboard.press(key)
        assert fetch_saved_labels(page, point_server) == ({"a0", ids[0]}, set())
    expect(page.locator(".tile :focus")).to_be_in_viewport()

    page.keyboard.press("Shift+N")
    _, negatives = fetch_saved_labels(page, point_server)
    assert ids[-1] in negatives and ids[1] not in negatives
    for id_ in negatives:
        expect(get_button(page, f"Open {id_}")).to_be_in_viewport(ratio=0.4)


def test_tiles_ignore_labels_while_loading_and_stale_response_is_discarded(page, point_server):
    open_concept(page, point_server, positives=["a0"])
    pending_routes = []
    page.route("**/suggestions", lambda route: pending_routes.append(route))
    page.keyboard.press("ArrowRight")
    with page.expect_request("**/suggestions"):
        page.keyboard.press("r")
    page.keyboard.press("y")
    page.locator(".tile .no").first.click()
    expect(page.locator("#undo")).to_be_disabled()

    get_button(page, "Yes 1").click()
    assert wait_for_tile_ids(page) == ["a0"]
    pending_routes[0].continue_()
    page.evaluate("() => fetch('health')")
    assert wait_for_tile_ids(page) == ["a0"]


def test_undo_keeps_screenful_and_is_reachable_on_phone(page, point_server):
    page.set_viewport_size(PHONE_VIEWPORT)
    ids = open_concept(page, point_server, positives=["a0"])
    get_button(page, f"Yes: {ids[0]}").click()
    get_button(page, f"No: {ids[-1]}").click()
    expect(get_button(page, "Undo")).to_be_in_viewport(ratio=1)
    get_button(page, "Undo").click()
    assert wait_for_tile_ids(page) == ids
    assert fetch_saved_labels(page, point_server) == ({"a0", ids[0]}, set())

    get_button(page, "Next").click()
    assert not set(wait_for_tile_ids(page)) & set(ids)
    page.keyboard.press("Control+z")
    assert wait_for_tile_ids(page) == ids
    assert fetch_saved_labels(page, point_server) == ({"a0"}, set())


def test_narrow_viewport_has_no_horizontal_scroll_and_controls_have_accessible_names(page, point_server):
    page.set_viewport_size({"width": 320, "height": 640})
    open_concept(page, point_server, name="w" * 100, positives=["a0"])
    for next_button_name in ("All concepts", "Next"):
        wait_for_tile_ids(page)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 320
        nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
        roles = ("button", "searchbox", "link")
        controls = [node for node in nodes if node.get("role", {}).get("value") in roles]
        assert len(controls) > 24 and all(node["name"]["value"].strip() for node in controls)
        get_button(page, next_button_name).click()
