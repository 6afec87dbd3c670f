"""Opens pages in real Chromium, and notes all that they log, throw or request."""

import contextlib
import shutil
from typing import Any, NamedTuple

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Tab(NamedTuple):
    page: Any
    complaints: list[str]
    requests: list[str]


@contextlib.contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)


def opened(context, path):
    tab = Tab(context.new_page(), [], [])
    tab.page.on("console", lambda message: tab.complaints.append(message.text))
    tab.page.on("pageerror", lambda error: tab.complaints.append(str(error.stack)))
    tab.page.on("request", lambda request: request.url == path.as_uri() or tab.requests.append(request.url))
    tab.page.goto(path.as_uri())
    tab.page.evaluate(NEXT_FRAME)
    return tab
