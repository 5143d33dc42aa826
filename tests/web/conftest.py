import html
import re
import shutil
import threading
from collections.abc import Iterator
from typing import Any

import httpx
import pytest
from support import PATIENCE_SECONDS, wait_until

from fanfold import api
from fanfold.server import Guard, Listener
from fanfold.server.service import Service, service
from fanfold.web.app import PAGES

TOKEN = "a-token-for-pages"


class Site(httpx.Client):
    """A signed-in browser without script. `stranger` is not signed in."""

    token = TOKEN

    def __init__(self, url: str, served: Service, guard: Guard) -> None:
        options: dict[str, Any] = {"base_url": url, "timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False}
        super().__init__(headers={"Accept": "text/html", "Origin": url}, follow_redirects=True, **options)
        self.stranger = httpx.Client(headers={"Accept": "text/html"}, **options)
        self.url, self.service, self.guard = url, served, guard
        self.get(guard.invitation("/")).raise_for_status()

    def html(self, path: str, **query: Any) -> str:
        return self.get(path, params=query or None).raise_for_status().text

    def text(self, path: str, **query: Any) -> str:
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html(path, **query))).split())

    def link(self, path: str, label: str) -> str | None:
        """Where the first link with that text leads."""
        found = re.search(rf'href="([^"]*)"[^>]*>{re.escape(label)}</a>', self.html(path))
        return found and html.unescape(found[1])

    def listed(self, path: str) -> list[int]:
        rows = self.html(path).partition("<tbody>")[2]
        return [int(index) for index in re.findall(r">#(\d+)</a>", rows)]

    def steps(self, path: str) -> dict[str, str]:
        """The state of each step in the page's diagram."""
        found = re.findall(r'class="step (\w+).*?<b>(.*?)</b>', self.html(path), re.DOTALL)
        return {html.unescape(name): state for state, name in found}

    def offer(self, name: str) -> None:
        wait_until(lambda: name in self.service.registry.workflows, f"the workflow {name}")

    def ended(self, run: str | None = None) -> api.Run:
        wait_until(lambda: api.get(run).state != "running", "the run's end")
        return api.get(run)


@pytest.fixture
def site(home: Any, monkeypatch: pytest.MonkeyPatch) -> Iterator[Site]:
    """Serves the current folder from this process."""
    monkeypatch.setattr(service, "WATCH_SECONDS", 0.05)
    served, guard = Service(["."]), Guard(TOKEN)
    listener = Listener(served, guard, PAGES, "127.0.0.1", 0)
    (thread := threading.Thread(target=listener.serve_until_stopped)).start()
    try:
        client = Site(listener.url, served, guard)
        yield client
        client.close()
        client.stranger.close()
    finally:
        listener.handle_exit(0, None)
        served.stop()
        thread.join()


@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    """Chromium, offline. Playwright holds the thread's event loop, so it must end with its module."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is not installed. Run: .ci/servers"
    offline = ["--disable-background-networking", "--disable-component-update"]
    offline.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=offline) as started:
        yield started


@pytest.fixture
def page(browser: Any) -> Iterator[Any]:
    """A tab without cookies. A fault of script or policy fails the test."""
    faults: list[str] = []
    with browser.new_context() as context:
        # So that no test waits seconds for a page to refresh itself.
        context.add_init_script("const wait = setTimeout; setTimeout = (then, ms) => wait(then, Math.min(ms, 300))")
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield tab
    assert not faults


@pytest.fixture
def tab(site: Site, page: Any) -> Any:
    """Signed in."""
    page.goto(site.url + site.guard.invitation("/"))
    return page
