"""Drives the web page through its visible controls."""

import csv
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import expect

PHONE_VIEWPORT = {"width": 360, "height": 640}


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_dialog(page):
    return page.locator("dialog[open]")


def wait_for_tile_ids(page):
    """Wait until the grid has loaded, and return the ids of its tiles."""
    expect(page.locator("#grid[aria-busy=false] .tile").first).to_be_attached()
    return page.eval_on_selector_all(".tile", "tiles => tiles.map(tile => tile.dataset.id)")


def open_page(page, server, **route):
    page.goto(f"{server.url}#{urlencode(route)}")
    return wait_for_tile_ids(page)


def open_concept(page, server, name="first", **labels):
    """Create a concept with `labels` through the API, open it, and return the ids of its tiles."""
    server.call_api("api/concepts", name=name)
    server.call_api(f"api/concepts/{name}/labels", **labels)
    return open_page(page, server, concept=name)


def wait_for_concept(page, name):
    """Wait until the concept `name` is open, and return the ids of its tiles."""
    expect(page.locator("#concept-name")).to_have_text(name)
    return wait_for_tile_ids(page)


def fetch_saved_labels(page, server, name="first"):
    """Wait until the page has saved its changes, and return the server's positive and negative ids."""
    expect(page.locator("#save-state")).to_have_text("Saved")
    concept = server.get(f"api/concepts/{name}").json
    return set(concept["positives"]), set(concept["negatives"])


def list_concept_names(server):
    return [concept["name"] for concept in server.get("api/concepts").json["concepts"]]


def choose_menu_item(page, name):
    get_button(page, "Concept actions").click()
    get_button(page, name).click()


def choose_files(page, button_name, files):
    with page.expect_file_chooser() as chooser:
        get_button(page, button_name).click()
    chooser.value.set_files(files)


def drop_file(page, path):
    """Drag the file or directory `path` onto the page."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 300, "data": data})


def add_filter(page, attribute, condition, **fields):
    """Add a condition through the filter dialog. `fields` maps the dialog's field labels to their text."""
    get_button(page, "Filter").click()
    dialog = get_dialog(page)
    dialog.get_by_label("Attribute", exact=True).fill(attribute)
    dialog.get_by_label("Condition").select_option(label=condition)
    for label, text in fields.items():
        dialog.get_by_label(label).fill(text)
    get_button(page, "Apply filter").click()


def download_file(page, button_name):
    with page.expect_download() as download:
        get_button(page, button_name).click()
    return Path(download.value.path())


def download_export_rows(page):
    return list(csv.DictReader(download_file(page, "Download").read_text().splitlines()))


def get_colour(id_):
    """Return the class of a row of the `discs` fixture."""
    return Path(id_).parent.name
