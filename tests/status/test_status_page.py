import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from support.outcomes import classify_clothes

MARKUP = "<img src=x onerror=alert(1)><b>" + "long" * 60


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A phone's screen. Script errors and breaches of the content policy fail the test."""
    page, errors = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda note: note.type == "error" and errors.append(note.text))
    yield page
    page.close()
    assert [error for error in errors if "Failed to load resource" not in error] == []


def test_the_page_shows_the_figures_live(page, listening, coat_server, tmp_path):
    (tmp_path / "labels.txt").write_text("<i>other</i>\ncoat\n")
    agent, url = listening(server=coat_server, budget="5MB/day", labels=tmp_path / "labels.txt")
    classify_clothes(agent, 50)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
    expect(page.locator("#samples")).to_have_text("50")
    expect(page.locator("#link")).to_have_text("up")
    expect(page.locator("#budget")).to_contain_text("of 5 MB per day")
    expect(page.locator("#cost .figure").last).to_have_text("Always offload5")
    expect(page.locator("#disagreement .figure")).to_have_count(2)
    expect(page.locator("#chart .curve")).to_be_visible()
    expect(page.locator("#recent img")).to_have_count(12)
    expect(page.locator("#recent img").first).to_have_js_property("naturalWidth", 28)

    agent.classify(b"not a picture", MARKUP)
    expect(page.locator("#recent .name").first).to_have_text(MARKUP)
    expect(page.locator("#recent")).to_contain_text("<i>other</i>")
    expect(page.locator("#recent i, #recent .name *")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert all(address.startswith((url, "data:")) for address in asked)

    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)

    agent.close()
    expect(page.locator("#freshness")).to_contain_text("no answer since")


def test_a_phone_logs_in_once_and_the_token_stays_out_of_urls(page, listening, monkeypatch):
    monkeypatch.setenv("EDGE_TOKEN", "s3cret")
    agent, url = listening(model="mobilenet-v2")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url)
    page.fill("#token", "wröng€")
    page.press("#token", "Enter")
    expect(page.locator("#refusal")).to_contain_text("refused")
    page.fill("#token", "s3cret")
    page.press("#token", "Enter")
    expect(page.locator("#samples")).to_have_text("0")

    agent.classify(Image.fromarray(np.zeros((300, 400, 3), np.uint8)))
    page.reload()
    expect(page.locator("#disagreement .figure")).to_contain_text("Errors")
    expect(page.locator("#disagreement-note")).to_contain_text("1 had no chance of an audit")
    expect(page.locator("#cost")).to_contain_text("unknown")
    expect(page.locator("#link")).to_have_text("not used")
    assert "s3cret" not in str(asked)
