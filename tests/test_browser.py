"""Both reports in real headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from reporting import NAMES, hostile_study
from support import SHORT

import multiq

pytestmark = pytest.mark.browser

PHONE = {"width": 360, "height": 740}
LOOK = """() => ({
    overflow: document.documentElement.scrollWidth - window.innerWidth,
    widths: [...document.images].map(image => image.naturalWidth && image.width),
    shrunk: [...document.images].map(image => image.width / image.naturalWidth),
    fonts: [...document.querySelectorAll("p, td, figcaption")].map(
        element => parseFloat(getComputedStyle(element).fontSize)),
    scripts: document.scripts.length,
    text: document.body.innerText,
})"""


def a_run():
    name = '<script>alert(1) "$x_1$" 5% =SUM(A1)'
    multiq.train("flappy", settings=SHORT, out=name, quiet=True)
    return multiq.report(name), [name]


def a_study():
    return multiq.report(hostile_study().path), [*NAMES, "<img src=x onerror=alert(1)>"]


@pytest.mark.parametrize("make", [a_run, a_study])
def test_it_is_quiet_needs_no_network_and_fits_a_phone(make):
    (report, names), complaints, requests = make(), [], []
    address = report.path.absolute().as_uri()
    with sync_playwright() as playwright:
        # Chromium's own look-ups fail at once. A page's request would still be seen below.
        unconnected = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=unconnected
        )
        page = browser.new_page(viewport=PHONE)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        for folded in page.locator("summary").all():
            folded.click()
        seen = page.evaluate(LOOK)
        browser.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert (seen["overflow"], seen["scripts"]) == (0, 0)
    assert len(seen["widths"]) >= 7
    assert min(seen["widths"]) > 200
    assert min(seen["shrunk"]) > 0.45
    assert min(seen["fonts"]) >= 14
    assert all(name in seen["text"] for name in names)
