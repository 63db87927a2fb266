"""Headless Chromium for tests. Any test can ask for the fixture `tab`."""

import shutil
from dataclasses import dataclass, field

import pytest

PHONE_WIDTH = 390

_PROGRAMS = ("chromium", "chromium-browser")
# Chromium must not call home while a test counts the page's requests.
_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


@dataclass
class Tab:
    page: object
    """A Playwright page."""
    errors: list = field(default_factory=list)
    """Uncaught exceptions, and errors on the console."""
    requests: list = field(default_factory=list)
    """Every address asked for, apart from the opened files themselves and inline data."""
    _opened: set = field(default_factory=set)

    def open(self, path, width=1280):
        address = path.resolve().as_uri()
        self._opened.add(address)
        self.page.set_viewport_size({"width": width, "height": 900})
        self.page.goto(address)
        return self.page

    def sideways_scroll(self):
        """How many pixels wider than the window the page is."""
        return self.page.evaluate(
            "document.documentElement.scrollWidth - document.documentElement.clientWidth"
        )

    def note_message(self, message):
        if message.type == "error":
            self.errors.append(message.text)

    def note_request(self, route):
        address = route.request.url
        if address in self._opened or address.startswith(("data:", "blob:")):
            route.continue_()
        else:
            self.requests.append(address)
            route.abort()


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if program is None:
        pytest.skip("there is no chromium on the PATH")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=program, args=_ARGUMENTS))
        launched.close()


@pytest.fixture
def tab(browser):
    opened = Tab(browser.new_page(has_touch=True))
    opened.page.on("pageerror", lambda error: opened.errors.append(str(error)))
    opened.page.on("console", lambda message: opened.note_message(message))
    opened.page.route("**/*", lambda route: opened.note_request(route))
    yield opened
    opened.page.close()
