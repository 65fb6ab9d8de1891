"""Tests saving and opening models."""

from playwright.sync_api import expect
from support.browser_page import (
    choose_files,
    choose_menu_item,
    download_file,
    get_button,
    get_dialog,
    open_concept,
    wait_for_concept,
)
from support.web_server import LABELS

import topclass


def fetch_digest(server, name):
    return topclass.Model.from_json(server.get(f"api/models/{name}").json).digest


def submit_model_name(page, name):
    page.get_by_label("Model name").fill(name)
    page.keyboard.press("Enter")


def test_saving_replaces_model_only_after_confirmation(page, point_server, model):
    open_concept(page, point_server, **LABELS)
    choose_menu_item(page, "Save the model…")
    submit_model_name(page, "  ")
    expect(get_dialog(page).get_by_role("alert")).to_have_text("Enter a name for the model.")
    point_server.send_request("PUT", "api/models/taken", model.to_json())  # as another user would
    submit_model_name(page, "taken")
    page.get_by_role("alertdialog").get_by_role("button", name="Cancel").click()
    assert fetch_digest(point_server, "taken") == model.digest
    submit_model_name(page, "taken")
    get_button(page, "Replace model").click()
    expect(get_dialog(page)).to_have_count(0)

    choose_menu_item(page, "Save the model…")
    expect(page.get_by_label("Model name")).to_have_value("")
    assert topclass.load_model(download_file(page, "Download")).digest == fetch_digest(point_server, "taken")
    assert fetch_digest(point_server, "taken") != model.digest


def test_cancel_during_training_saves_nothing_and_any_script_names_model(page, point_server):
    open_concept(page, point_server, **LABELS)
    pending_routes = []
    page.route("**/first/model", lambda route: pending_routes.append(route), times=1)
    choose_menu_item(page, "Save the model…")
    with page.expect_request("**/first/model"):
        submit_model_name(page, "cancelled")
    get_button(page, "Cancel").click()
    pending_routes[0].continue_()
    choose_menu_item(page, "Save the model…")
    submit_model_name(page, "बिल्ली")
    expect(page.locator("#notices")).to_contain_text("Saved the model")
    assert point_server.get("api/models").json == {"models": ["बिल्ली"]}

    choose_menu_item(page, "Save the model…")
    contents = download_file(page, "Download").read_bytes()
    get_button(page, "New search").click()
    get_button(page, "A saved model").click()
    expect(get_button(page, "बिल्ली")).to_be_visible()
    choose_files(page, "Open a model file…", {"name": "m.json", "mimeType": "text/plain", "buffer": contents})
    assert wait_for_concept(page, "m")[0].startswith("a")
