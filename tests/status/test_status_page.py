import re
import shutil
import threading

import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from edge_agent.outputs import recent
from support.agents import picture
from support.cameras import HttpCamera
from support.mock_server import MockServer
from support.outcomes import classify_clothes
from support.sampling import picture as jpeg

MARKUP = "<img src=x onerror=alert(1)><b>" + "long" * 60
COLOURS_OF_TEXT = """() => [...document.querySelectorAll("body *")]
  .filter((node) => node.checkVisibility())
  .filter((node) => [...node.childNodes].some((child) => child.data?.trim()))
  .map((node) => {
    let behind = node;
    while (getComputedStyle(behind).backgroundColor.endsWith(", 0)")) behind = behind.parentElement;
    const { color, fill } = getComputedStyle(node);
    const colours = [node.ownerSVGElement ? fill : color, getComputedStyle(behind).backgroundColor];
    return [node.textContent, ...colours.map((colour) => colour.match(/\\d+/g).map(Number))];
  })"""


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


def luminance(colour):
    shares = np.array(colour) / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def assert_readable(page):
    """All text has WCAG AA contrast in both themes, and nothing is wider than the phone."""
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        texts = page.evaluate(COLOURS_OF_TEXT)
        assert texts
        for text, *colours in texts:
            darker, lighter = sorted(map(luminance, colours))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (theme, text)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_shows_the_figures_live(page, listening, coat_server, tmp_path):
    (tmp_path / "labels.txt").write_text("<i>other</i>\ncoat\n")
    agent, url = listening(server=coat_server, budget="5MB/day", labels=tmp_path / "labels.txt")
    classify_clothes(agent, 50)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
    expect(page.locator("#samples")).to_have_text("50")
    expect(page.locator("#link")).to_contain_text("Answered")
    expect(page.locator("#budget")).to_contain_text("of 5 MB per day. The cap holds")
    expect(page.locator("#cost .figure").last).to_have_text("Asking every time5")
    expect(page.locator("#saving")).to_have_text(agent.status()["cost"]["saving"])
    expect(page.locator("#disagreement .figure")).to_have_count(2)
    expect(page.locator("#chart .curve")).to_be_visible()
    page.get_by_role("button", name="Latest").click()
    expect(page.locator("#recent img")).to_have_count(12)
    expect(page.locator("#recent img").first).to_have_js_property("naturalWidth", 28)

    agent.classify(b"not a picture", MARKUP)
    expect(page.locator("#recent .name").first).to_have_text(MARKUP)
    expect(page.locator("#recent")).to_contain_text("<i>other</i>")
    expect(page.locator("#recent i, #recent bdi *")).to_have_count(0)
    assert_readable(page)
    assert all(address.startswith((url, "data:")) for address in asked)

    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)

    agent.close()
    page.locator("#chart").scroll_into_view_if_needed()
    expect(page.locator("#verdict")).to_have_text("The agent does not answer")
    expect(page.locator("#problems")).to_be_in_viewport(ratio=1)
    assert_readable(page)


def test_a_phone_shows_health_then_samples_then_savings(page, listening, coat_server):
    agent, url = listening(server=coat_server)
    for n in range(12):
        agent.classify(picture(n), f"a/very/long/folder/of/pictures/IMG_{n:04}.jpg")
    page.goto(url)
    page.get_by_role("button", name="Latest").click()
    expect(page.locator("#recent li")).to_have_count(12)
    parts = ("#health", "#parts", "#seen", "#saved", "#learned")
    tops = [page.locator(part).bounding_box()["y"] for part in parts]
    assert tops == sorted(tops) and tops[2] < 350

    def sizes(selector):
        return [each.bounding_box() for each in page.locator(f"{selector}:visible").all()]

    assert min(box["height"] for box in sizes("button")) >= 44
    assert min(box["width"] for box in sizes("#recent img")) >= 140
    assert len({round(box["height"]) for box in sizes("#recent li")}) == 1
    assert max(box["height"] for box in sizes(".badge")) < 30
    name, text = sizes("#recent .name")[0], sizes("#recent bdi")[0]
    assert text["x"] < name["x"] and text["x"] + text["width"] <= name["x"] + name["width"] + 1
    positives = sum(result["positive"] for result in agent.status()["recent"])
    expect(page.locator("#recent .badge.positive")).to_have_count(positives)
    assert positives


def test_a_dead_camera_is_told_at_the_top_until_it_is_back(page, listening, hasty_camera_watch):
    frame = b"HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg()
    with HttpCamera(reply=frame) as camera:
        agent, url = listening(source=camera.url, fps=20)
        threading.Thread(target=agent.run).start()
        page.goto(url)
        expect(page.locator("#verdict")).to_have_text("Working")
        camera.reply = b"HTTP/1.0 503 Unavailable\r\n\r\n"
        page.locator("#chart").scroll_into_view_if_needed()
        warning = re.compile(r"No pictures from the camera: .*503.* This has lasted \d+\ss")
        expect(page.locator("#problems")).to_have_text(warning)
        expect(page.locator("#problems")).to_be_in_viewport(ratio=1)
        assert_readable(page)
        camera.reply = frame
        expect(page.locator("#verdict")).to_have_text("Working")


def test_an_agent_that_hangs_is_told_while_the_request_still_waits(page, listening):
    _, url = listening()
    page.clock.install()
    page.route("**/status*", lambda route: None)
    page.goto(url)
    page.clock.fast_forward(6000)
    assert page.inner_text("#verdict") == "The agent does not answer"


def test_a_phone_logs_in_once_and_the_token_stays_out_of_urls(page, listening, monkeypatch):
    monkeypatch.setenv("EDGE_TOKEN", "s3cret")
    agent, url = listening(model="mobilenet-v2")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url)
    page.fill("#token", "wröng€")
    page.press("#token", "Enter")
    expect(page.locator("#refusal")).to_contain_text("refused")
    assert_readable(page)
    page.fill("#token", "s3cret")
    page.press("#token", "Enter")
    expect(page.locator("#samples")).to_have_text("0")

    agent.classify(Image.fromarray(np.zeros((300, 400, 3), np.uint8)))
    page.reload()
    expect(page.locator("#disagreement .figure")).to_contain_text("Wrong answers")
    expect(page.locator("#disagreement-note")).to_contain_text("1 had no chance of a check")
    expect(page.locator("#cost")).to_contain_text("unknown")
    expect(page.locator("#link")).to_have_text("Not used")
    assert "s3cret" not in str(asked)


def test_a_person_teaches_it_with_no_server(page, listening, tmp_path):
    agent, url = listening(model="mobilenet-v2", classes=["hat", "shoe", "tie"], state_dir=tmp_path)
    for n in range(4):
        agent.classify(picture(n), f"p{n}")

    def corrected():
        return {e.id: e.label for e in agent.history() if e.decided_by == "person"}

    def shown():
        return page.inner_text("#teach .details").rpartition(" ")[2]

    def answer(action, receipt):
        """Returns the sample that was answered, once the next one is in its place."""
        sample_id = shown()
        action()
        expect(page.locator("#teach .details")).not_to_contain_text(f"· {sample_id}")
        expect(page.locator("#teach .receipt")).to_contain_text(receipt)
        return sample_id

    page.goto(url)
    page.locator("#teach .sample").scroll_into_view_if_needed()
    expect(page.locator("#teach img")).to_be_visible()
    assert shown() == requests.get(f"{url}/history?view=useful").json()[0]["id"]
    tapped = answer(page.locator("#teach .choices button", has_text="shoe").click, "“shoe”")
    keyed = answer(lambda: page.keyboard.press("1"), "“hat”")
    page.fill("#teach input", "<i>sock</i>")
    typed = answer(lambda: page.press("#teach input", "Enter"), "“<i>sock</i>”")
    assert corrected() == {tapped: "shoe", keyed: "hat", typed: "<i>sock</i>"}
    assert agent.status()["learning"]["classes"] == {"shoe": 1, "hat": 1, "<i>sock</i>": 1}
    expect(page.locator("#teach .choices")).to_contain_text("<i>sock</i>")
    assert_readable(page)

    answer(lambda: page.keyboard.press("u"), "Undone")
    assert shown() == typed and corrected() == {tapped: "shoe", keyed: "hat"}


def test_a_recent_result_is_enlarged_and_corrected_long_after_it_came(page, listening):
    agent, url = listening(model="mobilenet-v2")
    agent.classify(Image.new("RGB", (400, 300), "green"), "a&b #1")
    page.goto(url)
    page.click("#recent button")
    expect(page.locator("#study img")).to_have_js_property("naturalWidth", 400)
    assert page.locator("#study img").bounding_box()["width"] > 300
    for n in range(recent.KEPT + 1):
        agent.classify(b"not a picture", str(n))
    page.wait_for_selector("#classes option:nth-child(900)", state="attached")
    assert 2 <= page.locator("#study .choices button").count() <= 9

    page.fill("#study input", "x" * 300)
    page.press("#study input", "Enter")
    expect(page.locator("#study .receipt")).to_contain_text("Not saved. A class's name")
    assert_readable(page)
    page.fill("#study input", "lawn")
    page.press("#study input", "Enter")
    expect(page.locator("#study .question")).to_have_text("This is “lawn”.")
    assert [(entry.id, entry.label) for entry in agent.history()] == [("a&b #1", "lawn")]


def test_another_site_can_neither_correct_nor_frame(browser, listening):
    agent, url = listening()
    agent.classify(picture(), "a")
    attempts = """async (url) => {
      const body = '{"id": "a", "label": "coat"}';
      const typed = new Blob([body], { type: "application/x-www-form-urlencoded" });
      for (const each of [body, typed]) {
        const request = { method: "POST", mode: "no-cors", body: each };
        await fetch(`${url}/corrections`, request).catch(String);
      }
      const load = (frame) => new Promise((resolve) => (frame.onload = resolve));
      document.body.innerHTML = `<iframe src="${url}"></iframe><iframe name="out"></iframe>
        <form method="post" enctype="text/plain" target="out" action="${url}/corrections">
        <input name='{"id": "a", "label": "coat", "x": "' value='"}'></form>`;
      const loads = [...document.querySelectorAll("iframe")].map(load);
      document.forms[0].submit();
      await Promise.all(loads);
    }"""
    with MockServer() as other_site, browser.new_page() as page:
        page.goto(other_site.url)
        page.evaluate(attempts, url)
        assert [frame.url for frame in page.frames if frame.url.startswith(url)] == []
    assert agent.history() == []
