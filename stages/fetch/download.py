"""Get bytes from hosts that redirect, throttle, break off, ignore ranges and answer with web pages."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from itertools import chain
from typing import TypeVar
from urllib.parse import urlencode, urljoin

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from hiddenprobe.errors import RunError
from stages.support.resources import FetchWorkers

CHUNK = 2**16
MAX_PAGE_BYTES = 2**20
MAX_PAUSE = 600  # seconds

T = TypeVar("T")


class HostError(RunError):
    """The host will not give the file."""


class _Transient(HostError):
    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause


@dataclass(frozen=True)
class Remote:
    url: str
    size: int | None
    ranges: bool
    etag: str | None
    guarded: bool  # by a confirmation page


class _Page(HTMLParser):
    """Google Drive's page for a large file: a form that confirms the download, or a refusal."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.action: str | None = None
        self.fields: dict[str, str] = {}
        self.refusal, self.inside = "", ""
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "form" and given.get("id") == "download-form":
            self.action, self.inside = given.get("action", ""), tag
        elif tag == "p" and "uc-error-subcaption" in given.get("class", ""):
            self.inside = tag
        elif tag == "input" and self.inside == "form" and given.get("type") == "hidden":
            self.fields[given.get("name", "")] = given.get("value", "")

    def handle_endtag(self, tag: str) -> None:
        self.inside = "" if tag == self.inside else self.inside

    def handle_data(self, data: str) -> None:
        self.refusal += data if self.inside == "p" else ""


def looks_like_a_page(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", head, re.IGNORECASE))


class Client:
    def __init__(self, policy: FetchWorkers) -> None:
        self.policy, self.session = policy, requests.Session()
        self.session.headers["Accept-Encoding"] = "identity"
        # Where each confirmation page led. The address holds only with this client's cookies.
        self.confirmed: dict[str, str] = {}

    def inspect(self, url: str) -> Remote:
        """Find how large the file is, and whether its host serves parts of it."""

        def ask() -> Remote:
            response, _ = self._open(url, "bytes=0-511")
            with response:
                if response.status_code == 206:
                    _, size = _content_range(response)
                    return Remote(
                        url, size, size is not None, response.headers.get("ETag"), url in self.confirmed
                    )
                length = (
                    ""
                    if "Content-Encoding" in response.headers
                    else response.headers.get("Content-Length", "")
                )
                return Remote(
                    url, int(length) if length.isdecimal() else None, False, None, url in self.confirmed
                )

        return self.retrying(ask)

    def part(self, remote: Remote, start: int, stop: int) -> bytes:
        """A range of the file. After a break it asks only for what it lacks."""
        data = bytearray()

        def more() -> None:
            at = start + len(data)
            if remote.guarded and remote.url not in self.confirmed:  # a page shows only from its start
                self._open(remote.url, "bytes=0-511")[0].close()
            response, chunks = self._open(remote.url, f"bytes={at}-{stop - 1}")
            with response:
                # A host that sends the whole file after all has what is wanted further on.
                position, size = _content_range(response) if response.status_code == 206 else (0, remote.size)
                if size != remote.size or remote.etag not in (
                    None,
                    response.headers.get("ETag", remote.etag),
                ):
                    raise HostError("the file changed on its host during the download; run again")
                if position > at:
                    raise _Transient("it sent another range than the one asked for")
                for chunk in chunks:
                    data.extend(chunk[max(0, start + len(data) - position) : stop - position])
                    position += len(chunk)
                    if position >= stop:
                        return
            raise _Transient("the connection closed early")

        self.retrying(more, progress=lambda: len(data))
        return bytes(data)

    def whole(self, remote: Remote) -> Iterator[bytes]:
        """The file as one stream. Consume it within `retrying`."""
        response, chunks = self._open(remote.url, None)
        with response:
            yield from chunks

    def retrying(self, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        """Repeat with back-off. A try that made progress starts the count again."""
        failures = 0
        while True:
            before = progress()
            try:
                return attempt()
            except (_Transient, requests.RequestException) as error:
                failures = 1 if progress() > before else failures + 1
                cause = str(error) if isinstance(error, _Transient) else type(error).__name__
                asked = error.pause if isinstance(error, _Transient) else 0
                if asked > MAX_PAUSE:
                    raise HostError(f"{cause}, and it asks for a pause of {asked:,.0f} s") from None
                if failures > self.policy.retries:
                    raise HostError(f"{cause}, after {failures} tries") from None
                time.sleep(max(asked, min(60, self.policy.backoff * 2 ** (failures - 1))))

    def _open(self, url: str, span: str | None) -> tuple[requests.Response, Iterator[bytes]]:
        confirmed, address = url in self.confirmed, self.confirmed.get(url, url)
        response = self.session.get(
            address, headers={"Range": span} if span else {}, stream=True, timeout=self.policy.timeout
        )
        status = response.status_code
        if status not in (200, 206):
            response.close()
            if status in (408, 425, 429) or status >= 500:
                raise _Transient(f"HTTP {status}", _retry_after(response))
            raise HostError(f"HTTP {status}")
        chunks = response.iter_content(CHUNK)
        head = next(chunks, b"")
        from_start = status == 200 or _content_range(response)[0] == 0
        if not (from_start and looks_like_a_page(head)):
            return response, chain([head], chunks)
        with response:
            if status == 206:  # only the first bytes of the page came
                chunks = self.session.get(address, stream=True, timeout=self.policy.timeout).iter_content(
                    CHUNK
                )
                head = b""
            while len(head) < MAX_PAGE_BYTES and (chunk := next(chunks, b"")):
                head += chunk
        page = _Page(head.decode(errors="replace"))
        if page.action is None or confirmed:
            raise HostError(" ".join(page.refusal.split())[:300] or "it sent a web page, not the file")
        target = urljoin(response.url, page.action)
        self.confirmed[url] = target + ("&" if "?" in target else "?") + urlencode(page.fields)
        return self._open(url, span)


def _content_range(response: requests.Response) -> tuple[int, int | None]:
    found = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", response.headers.get("Content-Range", "").strip())
    if not found:
        raise _Transient("it sent a part without saying which")
    return int(found[1]), int(found[2]) if found[2] else None


def _retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0
