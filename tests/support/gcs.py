"""Cloud Storage's JSON API on loopback, as far as Arrow's client uses it. It has one bucket, `zoo`.

Run it in a process of its own, with a port: Arrow makes some requests while it holds the interpreter's lock.
"""

import email
import json
import re
import sys
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

OBJECT = r"(?:/download)?/storage/v1/b/zoo/o/([^/]+)"


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle_request(self):
        url, objects = urlsplit(self.path), self.server.objects
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path == "/storage/v1/b/zoo":
            return self.answer(200, {"name": "zoo"})
        if url.path == "/storage/v1/b/zoo/o":
            return self.answer(200, self.list_objects(query.get("prefix", ""), query.get("delimiter")))
        if url.path == "/upload/storage/v1/b/zoo/o":
            return self.upload(query, body)
        match = re.fullmatch(OBJECT + r"(?:/rewriteTo/b/zoo/o/(.+))?", url.path)
        if not match or (name := unquote(match[1])) not in objects:
            return self.answer(404, {"error": {"code": 404, "message": "No such object"}})
        description, content = objects[name]
        if match[2]:
            return self.answer(
                200, {"done": True, "resource": self.store({"name": unquote(match[2])}, content)}
            )
        if self.command == "DELETE":
            del objects[name]
            return self.answer(204, b"")
        if query.get("alt") != "media":
            return self.answer(200, description)
        if query.get("generation", description["generation"]) != description["generation"]:
            return self.answer(404, {"error": {"code": 404, "message": "No such generation"}})
        return self.download(content, description["generation"])

    do_GET = do_POST = do_PUT = do_DELETE = handle_request

    def list_objects(self, prefix, delimiter):
        items, prefixes = [], set()
        for name, (description, _) in sorted(self.server.objects.copy().items()):
            folder, slash, _ = name.removeprefix(prefix).partition("/")
            if name.startswith(prefix) and delimiter and slash:
                prefixes.add(f"{prefix}{folder}/")
            elif name.startswith(prefix):
                items.append(description)
        return {"items": items, "prefixes": sorted(prefixes)}

    def download(self, content, generation):
        headers = {"x-goog-generation": generation}
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not span:
            return self.answer(200, content, headers)
        start, last = int(span[1]), min(int(span[2] or len(content)), len(content) - 1)
        if start > last:
            return self.answer(416, b"")
        headers["Content-Range"] = f"bytes {start}-{last}/{len(content)}"
        return self.answer(206, content[start : last + 1], headers)

    def upload(self, query, body):
        """An object appears only when its last byte has come."""
        if query.get("uploadType") == "multipart":
            message = email.message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body
            )
            fields, content = (part.get_payload(decode=True) for part in message.get_payload())
            return self.answer(200, self.store(query | json.loads(fields), content))
        if "upload_id" not in query:
            session = uuid.uuid4().hex
            self.server.uploads[session] = query | json.loads(body or "{}"), bytearray()
            address = f"http://{self.headers['Host']}/upload/storage/v1/b/zoo/o?upload_id={session}"
            return self.answer(200, b"", {"Location": address})
        fields, content = self.server.uploads[query["upload_id"]]
        content += body
        if self.headers["Content-Range"].endswith("/*"):
            return self.answer(308, b"", {"Range": f"bytes=0-{len(content) - 1}"} if content else {})
        return self.answer(200, self.store(fields, bytes(content)))

    def store(self, fields, content):
        now = datetime.now(UTC)
        description = {
            **{"bucket": "zoo", "name": fields["name"], "metadata": fields.get("metadata", {})},
            **{"size": str(len(content)), "generation": str(int(now.timestamp() * 1e6))},
            **dict.fromkeys(("timeCreated", "updated"), now.isoformat()),
        }
        self.server.objects[fields["name"]] = description, content
        return description

    def answer(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with suppress(ConnectionError):  # a reader may leave before the end
            super().handle()

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler) as server:
        server.objects, server.uploads = {}, {}
        server.serve_forever()
