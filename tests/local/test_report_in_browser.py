"""report.html in headless Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from meshproof.reports import html
from tests.synthetic import as_fleet, faulty, healthy

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
MARKUP = "<img src=x onerror=\"document.title='taken'\"></script>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Also holds that the page asks for no other file, and that nothing goes wrong in it."""
    page, amiss, file = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.set_default_timeout(300_000)
    page.on("request", lambda request: request.url == file.as_uri() or amiss.append(request.url))
    page.on("console", lambda message: amiss.append(message.text))
    page.on("pageerror", lambda error: amiss.append(error))

    def shown(results):
        file.write_text(html.render(results), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield shown
    page.close()
    assert not amiss


def visible_cases(page):
    return page.locator(".cases tbody:visible code").all_inner_texts()


def test_the_first_screen_has_the_verdict_the_findings_and_what_was_not_tested(show):
    page = show(replace(faulty(healthy()), caveats=(MARKUP,)))
    parts = ("gpu-000, GPU 3", "Replace the GPU.", "link between gpu-002 and gpu-003")
    for text in ("FAIL", MARKUP, *parts, "1 case skipped"):
        assert page.get_by_text(text).first.bounding_box()["y"] < page.viewport_size["height"]
    assert page.title() == "meshproof mp-gpu: fail"


def test_cases_can_be_filtered_but_paper_shows_them_all(show):
    page = show(faulty(healthy()))
    page.get_by_role("searchbox").fill("FAMILY4 dim8")
    assert visible_cases(page) == [f"family4::test_parity[dim{n}]" for n in range(80, 90)]
    page.get_by_role("searchbox").fill("")
    page.get_by_role("combobox").select_option("failed")
    assert visible_cases(page) == ["family0::test_parity[dim7]"]
    assert page.get_by_text("1 of 4096 values is wrong").is_visible()
    assert page.locator(".again").inner_text().endswith("-k 'family0::test_parity[dim7]'")
    page.emulate_media(media="print")
    assert len(visible_cases(page)) == 100


@pytest.mark.parametrize("width", [400, 1280])
def test_512_nodes_fit_the_window_and_each_is_drawn(show, width):
    page = show(as_fleet(faulty(healthy(512, prefix="a-rather-long-name-of-a-pool"))))
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".map li").count() == 512
    assert page.locator(".map .named").get_attribute("title").startswith("GPU 3 (GPU-")
    assert page.locator(".picture img").evaluate("image => image.naturalWidth") == 512
    sign = "label => getComputedStyle(label, '::before').content"
    verdicts = ("qualified", "failed", "suspect")
    assert len({page.locator(f".map .{each} b").first.evaluate(sign) for each in verdicts}) == 3
