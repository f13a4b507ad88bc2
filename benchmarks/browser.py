"""Open a report in headless Chromium, with the network off."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

LAPTOP, PHONE = (1366, 800), (390, 800)


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not program:
        raise SystemExit("Chromium is not installed. `make test-pages` installs Debian's.")
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=flags) as browser,
    ):
        yield browser


@contextmanager
def opened(browser: Browser, file: Path, size: tuple[int, int] = LAPTOP) -> Iterator[Page]:
    """Yield the page once all of it is drawn. Raise on any error, dialog or request to an address."""
    problems: list[str] = []
    with browser.new_context(viewport={"width": size[0], "height": size[1]}, offline=True) as context:
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: problems.extend([message.text] * (message.type == "error")))
        page.on("dialog", lambda dialog: problems.append(f"dialog: {dialog.message}"))
        page.on("request", lambda request: problems.extend([request.url] * request.url.startswith("http")))
        try:
            page.goto(file.absolute().as_uri())
            page.frames[-1].wait_for_selector("body[data-ready]")
            yield page
        finally:
            if problems:
                raise RuntimeError(f"{file}: {problems}")
