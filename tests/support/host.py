"""A download host on loopback that misbehaves on request."""

import hashlib
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

FORM = """<!DOCTYPE html><html><body>{filler}<form id="download-form" action="{path}" method="get">
<input type="hidden" name="confirm" value="t&amp;{ticket}">
<input type="submit" value="Download anyway"></form></body></html>"""
QUOTA = '<html><p class="uc-error-subcaption">Too many users have <b>viewed</b> this file.</p></html>'


class Handler(BaseHTTPRequestHandler):
    """`server.behaviours` always apply; each request also takes the next of `server.script`, if any is left.

    A confirmation holds until `server.ticket` changes. The host then answers it with `server.on_expiry`: a
    status, or "form" to ask again.
    """

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        name = url.path.rpartition("/")[2]
        server.requests.append((name, span and int(span[1]), time.monotonic()))
        server.user_agents.add(self.headers.get("User-Agent"))
        behaviours = {
            *server.behaviours,
            server.script.pop(0) if server.script else server.rule(name, span and int(span[1])),
        }
        headers, body = {}, server.files.get(name)
        answer, cookie = parse_qs(url.query).get("confirm"), f"warned=cookie-{server.ticket}"
        confirmed = answer == [f"t&{server.ticket}"] and self.headers.get("Cookie") == cookie
        if answer and not confirmed:
            behaviours.add(server.on_expiry)
        if status := next(
            (behaviour for behaviour in behaviours if isinstance(behaviour, int)),
            404 if body is None else None,
        ):
            return self.answer(status, {"Retry-After": server.retry_after} if status == 429 else {}, b"")
        if "redirect" in behaviours and not url.path.startswith("/cdn"):
            return self.answer(302, {"Location": f"/cdn{self.path}"}, b"")
        if "confirm" in behaviours and not confirmed:
            body = FORM.format(filler=" " * 900, path=url.path, ticket=server.ticket).encode()
            headers["Set-Cookie"] = cookie
            if not span and not answer:
                server.forms_read.append(name)
        elif "quota" in behaviours or "page" in behaviours:
            body = QUOTA.encode() if "quota" in behaviours else b"\n<!doctype HTML><title>Sign in</title>"
        else:
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        if "stall" in behaviours:
            time.sleep(1)
        status = 200
        if span and "no ranges" not in behaviours:
            headers["Content-Range"] = f"bytes {span[1]}-{min(int(span[2]), len(body) - 1)}/{len(body)}"
            status, body = 206, body[int(span[1]) : int(span[2]) + 1]
        self.answer(
            status,
            headers,
            body,
            len(body) // 2 if "cut" in behaviours else None,
            "no length" not in behaviours,
        )

    def answer(self, status, headers, body, cut=None, send_length=True):
        with suppress(OSError):
            self.send_response(status)
            for name, value in (headers | ({"Content-Length": len(body)} if send_length else {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body[:cut])

    def log_message(self, *arguments):
        pass


@contextmanager
def host(files, *behaviours):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.behaviours, server.script, server.requests = files, behaviours, [], []
        server.rule, server.retry_after = lambda name, start: None, "1"
        server.ticket, server.on_expiry = "first-ticket", "form"
        server.forms_read, server.user_agents = [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
