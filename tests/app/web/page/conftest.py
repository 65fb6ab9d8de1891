"""Provides the browser and its pages."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from topclass.warmup import warm_up


# Package scope, not session scope: Playwright keeps an event loop running, which async tests cannot share.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    warm_up()  # JIT compilation can exceed the assertion timeout
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Yield a page, and fail the test on an uncaught exception or a content security policy violation."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 720}, reduced_motion="reduce") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
    assert not errors
