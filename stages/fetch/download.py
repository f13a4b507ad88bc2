"""Get bytes from hosts that redirect, throttle, break off, ignore ranges and answer with web pages."""

import re
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import chain
from typing import TypeVar
from urllib.parse import urlencode, urljoin

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from hiddenprobe import __version__
from hiddenprobe.core.errors import RunError
from stages.workers.resources import FetchWorkers

CHUNK_BYTES = 2**16
MAX_PAGE_BYTES = 2**20
MAX_PAUSE_SECONDS = 600
FIRST_BYTES = "bytes=0-511"
# Zenodo has refused clients that go by the default name of their HTTP library.
USER_AGENT = f"hiddenprobe/{__version__}"

T = TypeVar("T")
Opened = tuple[requests.Response, Iterator[bytes]]


class HostError(RunError):
    """The host will not give the file."""


class _Transient(HostError):
    """A failure that is worth a retry, after any `pause` that the host asked for."""

    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause


class _Forbidden(_Transient):
    """HTTP 403, which may also mean that a confirmation has expired."""


class _ConfirmationNeeded(HostError):
    def __init__(self, address: str) -> None:
        super().__init__("it sent a web page, not the file")
        self.address = address


@dataclass(frozen=True)
class Confirmation:
    """Where a confirmation page led, and the cookies without which that address does not hold.

    It reaches the workers in memory. It is a credential, so it belongs in no file, name or message.
    """

    address: str = field(repr=False)
    cookies: requests.cookies.RequestsCookieJar = field(repr=False)
    id: uuid.UUID = field(default_factory=uuid.uuid4)


# What replaced each expired confirmation, by its id. Every part brings the original, and this lets a
# worker process renew it once for all the parts that it fetches.
_renewals: dict[uuid.UUID, Confirmation] = {}


@dataclass(frozen=True)
class RemoteFile:
    """What a host says about a file."""

    url: str
    size: int | None
    ranges: bool  # whether the host serves byte ranges
    etag: str | None
    confirmation: Confirmation | None


class _Page(HTMLParser):
    """Google Drive's page for a large file: a form that confirms the download, or a refusal."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.action: str | None = None
        self.fields: dict[str, str] = {}
        self.refusal, self.inside = "", ""
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "form" and attributes.get("id") == "download-form":
            self.action, self.inside = attributes.get("action", ""), tag
        elif tag == "p" and "uc-error-subcaption" in attributes.get("class", ""):
            self.inside = tag
        elif tag == "input" and self.inside == "form" and attributes.get("type") == "hidden":
            self.fields[attributes.get("name", "")] = attributes.get("value", "")

    def handle_endtag(self, tag: str) -> None:
        self.inside = "" if tag == self.inside else self.inside

    def handle_data(self, data: str) -> None:
        self.refusal += data if self.inside == "p" else ""


def looks_like_a_page(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", head, re.IGNORECASE))


class Client:
    def __init__(self, settings: FetchWorkers) -> None:
        self.settings, self.session = settings, requests.Session()
        self.session.headers["Accept-Encoding"] = "identity"
        self.session.headers["User-Agent"] = USER_AGENT

    def inspect(self, url: str) -> RemoteFile:
        """Find how large the file is, and whether its host serves parts of it."""

        def ask() -> RemoteFile:
            confirmation = None
            try:
                response, _ = self._get(url, FIRST_BYTES)
            except _ConfirmationNeeded as form:
                confirmation = Confirmation(form.address, self.session.cookies.copy())
                response, _ = self._get(form.address, FIRST_BYTES)
            with response:
                if response.status_code == 206:
                    _, size = _content_range(response)
                    return RemoteFile(url, size, size is not None, response.headers.get("ETag"), confirmation)
                length = response.headers.get("Content-Length", "")
                is_files_size = length.isdecimal() and "Content-Encoding" not in response.headers
                return RemoteFile(url, int(length) if is_files_size else None, False, None, confirmation)

        return self.retrying(ask)

    def part(self, remote: RemoteFile, start: int, stop: int) -> bytes:
        """Download a range of the file. After a break it asks only for what it lacks."""
        data = bytearray()

        def fetch_rest() -> None:
            offset = start + len(data)
            response, chunks = self._open(remote, f"bytes={offset}-{stop - 1}")
            with response:
                # A host that sends the whole file after all has what is wanted further on.
                position, size = _content_range(response) if response.status_code == 206 else (0, remote.size)
                if size != remote.size or remote.etag not in (
                    None,
                    response.headers.get("ETag", remote.etag),
                ):
                    raise HostError("the file changed on its host during the download; run again")
                if position > offset:
                    raise _Transient("it sent another range than the one asked for")
                for chunk in chunks:
                    data.extend(chunk[max(0, start + len(data) - position) : stop - position])
                    position += len(chunk)
                    if position >= stop:
                        return
            raise _Transient("the connection closed early")

        self.retrying(fetch_rest, progress=lambda: len(data))
        return bytes(data)

    def whole(self, remote: RemoteFile) -> Iterator[bytes]:
        """Yield the file as one stream. Consume it within `retrying`."""
        response, chunks = self._open(remote, None)
        with response:
            yield from chunks

    def retrying(self, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        """Repeat `attempt` with back-off. A try that made progress starts the count again."""
        failures = 0
        while True:
            before = progress()
            try:
                return attempt()
            except (_Transient, requests.RequestException) as error:
                failures = 1 if progress() > before else failures + 1
                cause = str(error) if isinstance(error, _Transient) else type(error).__name__
                asked_pause = error.pause if isinstance(error, _Transient) else 0
                if asked_pause > MAX_PAUSE_SECONDS:
                    raise HostError(f"{cause}, and it asks for a pause of {asked_pause:,.0f} s") from None
                if failures > self.settings.retries:
                    raise HostError(f"{cause}, after {failures} tries") from None
                time.sleep(max(asked_pause, min(60, self.settings.backoff * 2 ** (failures - 1))))

    def _open(self, remote: RemoteFile, span: str | None) -> Opened:
        """Ask for the file with the confirmation that `inspect` got, or a new one if that has expired."""
        if remote.confirmation is not None:
            opened = self._get_confirmed(remote, remote.confirmation, span)
            if opened is not None:
                return opened
        try:
            if remote.confirmation is not None:
                self._get(remote.url, FIRST_BYTES)[0].close()  # a page is recognised only by its start
            return self._get(remote.url, span)
        except _ConfirmationNeeded as form:
            if remote.confirmation is not None:
                _renewals[remote.confirmation.id] = Confirmation(form.address, self.session.cookies.copy())
            return self._get(form.address, span)

    def _get_confirmed(self, remote: RemoteFile, original: Confirmation, span: str | None) -> Opened | None:
        """Return the response, or None if the host seems not to honour the confirmation any more."""
        confirmation = _renewals.get(original.id, original)
        self.session.cookies.update(confirmation.cookies)
        try:
            response, chunks = self._get(confirmation.address, span)
            if response.status_code == 206 and _content_range(response)[1] != remote.size:
                response.close()  # perhaps a range from the middle of a page
                return None
            return response, chunks
        except _Forbidden:
            return None
        except _Transient:
            raise
        except HostError:
            return None

    def _get(self, address: str, span: str | None) -> Opened:
        """Return the response and its bytes. A refusal or a web page raises HostError."""
        response = self.session.get(
            address, headers={"Range": span} if span else {}, stream=True, timeout=self.settings.timeout
        )
        status = response.status_code
        if status not in (200, 206):
            response.close()
            if status == 403:  # from a CDN that throttles, or whose signed address has expired
                raise _Forbidden("HTTP 403", _retry_after(response))
            if status in (408, 425, 429) or status >= 500:
                raise _Transient(f"HTTP {status}", _retry_after(response))
            raise HostError(f"HTTP {status}")
        chunks = response.iter_content(CHUNK_BYTES)
        head = next(chunks, b"")
        from_start = status == 200 or _content_range(response)[0] == 0
        if not (from_start and looks_like_a_page(head)):
            return response, chain([head], chunks)
        with response:
            if status == 206:  # only the first bytes of the page came
                chunks = self.session.get(address, stream=True, timeout=self.settings.timeout).iter_content(
                    CHUNK_BYTES
                )
                head = b""
            while len(head) < MAX_PAGE_BYTES and (chunk := next(chunks, b"")):
                head += chunk
        page = _Page(head.decode(errors="replace"))
        if page.action is None:
            raise HostError(" ".join(page.refusal.split())[:300] or "it sent a web page, not the file")
        target = urljoin(response.url, page.action)
        raise _ConfirmationNeeded(target + ("&" if "?" in target else "?") + urlencode(page.fields))


def _content_range(response: requests.Response) -> tuple[int, int | None]:
    match = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", response.headers.get("Content-Range", "").strip())
    if not match:
        raise _Transient("it sent a part without saying which")
    return int(match[1]), int(match[2]) if match[2] else None


def _retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0
