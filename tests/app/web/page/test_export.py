"""Tests the export preview and the audit."""

from playwright.sync_api import expect
from support.browser_page import (
    add_filter,
    download_export_rows,
    get_button,
    get_dialog,
    open_concept,
    wait_for_tile_ids,
)
from support.web_server import LABELS


def test_preview_shows_filter_threshold_and_exact_row_count(page, point_server):
    open_concept(page, point_server, **LABELS)
    add_filter(page, "site", "is one of", Values="x")
    expect(page.locator("#filters")).to_contain_text("300 images")
    get_button(page, "Export").click()
    expect(page.locator("#export-filter")).to_have_text("Only images where site is x")
    expect(page.locator("#export-precision")).to_contain_text("%")
    expect(page.locator("#export-recall")).to_contain_text("%")
    count_text = page.locator("#export-count").inner_text()
    above, below = (
        set(page.locator(f"#{side}-threshold strong").all_inner_texts()) for side in ("above", "below")
    )
    rows = download_export_rows(page)
    exported_ids = {row["id"] for row in rows}
    assert count_text == f"{len(rows)} images" and {row["site"] for row in rows} == {"x"}
    assert above and above <= exported_ids and below and not below & exported_ids


def test_audit_enables_minimum_precision(page, point_server):
    page.set_viewport_size({"width": 1920, "height": 1400})
    open_concept(page, point_server, **LABELS)
    get_button(page, "Export").click()
    expect(get_dialog(page)).to_contain_text("own guess")
    expect(page.get_by_role("option", name="At least 80% precision")).to_be_disabled()
    get_button(page, "Start an audit").click()
    expect(page.locator("#hint")).to_contain_text("Audit")
    while True:
        ids = wait_for_tile_ids(page)
        page.eval_on_selector_all(".tile:not([data-id^=a]) .no", "all => all.forEach(each => each.click())")
        is_last_page = page.locator("#hint").inner_text().startswith(f"Audit: {len(ids)} of")
        page.keyboard.press("Shift+Y")
        get_button(page, "Next").click()
        if is_last_page:
            break
    expect(page.locator("#audit-text")).to_contain_text("(audited: ")
    page.get_by_label("Threshold").select_option("0.8")
    ids = [row["id"] for row in download_export_rows(page)]
    match_count = sum(id_.startswith("a") for id_ in ids)
    assert match_count >= 100 and match_count >= 0.8 * len(ids)
