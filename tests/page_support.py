"""Helpers for the tests that drive Chromium."""

import os
from pathlib import Path

TOKEN = "se+sa/me"
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
MEASURE_LIP_GAP = """() => {
  const [upper, jaw] = ["upper", "jaw"].map((part) => document.querySelector(`[data-part=${part}]`));
  const heights = Array.from({ length: 108 }, (_, step) => step / 4 - 22);
  const gapAt = (x) => heights.filter((y) => ![upper, jaw].some((lip) => lip.isPointInFill({ x, y }))).length / 4;
  return Math.min(...[6, 7, 8, 9].map(gapAt));
}"""


def expect_text(page, text):
    from playwright.sync_api import expect

    expect(page.get_by_role("status")).to_contain_text(text)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_connected_page(page, server):
    page.goto(f"{server.page_url}?from=a-link#token={TOKEN}")
    expect_text(page, "Connected")
    assert "token" not in page.url


def start_microphone(page):
    click_button(page, "Microphone")
    expect_text(page, "Listening")
    page.wait_for_function("audioMessageCount > 0")


def is_microphone_released(page):
    return page.evaluate("tracks.length > 0 && tracks.every((track) => track.readyState === 'ended')")


def save_screenshot(page, name):
    if directory := os.environ.get("SAGITTAL_SCREENSHOT_DIRECTORY"):
        page.screenshot(path=Path(directory, f"{name}.png"), full_page=True)
