"""A server on loopback that misbehaves to order."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = {"label": "coat", "confidence": 0.9, "channel_cost": 0.25}


@dataclass
class Seen:
    path: str
    headers: dict
    body: bytes


def reply(body=ANSWER, status=200, headers=None):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()

    def respond(handler):
        handler.send_response(status)
        for name, value in ({"Content-Length": len(raw)} | (headers or {})).items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(raw)

    return respond


def raw_bytes(data):
    """Send exactly this, then hang up."""

    def respond(handler):
        handler.wfile.write(data)
        handler.close_connection = True

    return respond


def trickle(start=b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"):
    """Never silent for long enough to trip a socket's time-out, and never finished."""

    def respond(handler):
        handler.close_connection = True
        handler.wfile.write(start)
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(b"x")

    return respond


def held(release, then=None):
    """Answer once the event is set."""

    def respond(handler):
        release.wait(60)
        (then or reply())(handler)

    return respond


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.gets.append(self.path)
        self.server.pages.get(self.path, reply({"error": "not found"}, 404))(self)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.lock:
            self.server.posts.append(Seen(self.path, dict(self.headers), body))
            respond = self.server.script.pop(0) if self.server.script else self.server.respond
        respond(self)

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    """POSTs get the responses in `script`, then `respond`. GETs get `pages`, by path."""

    request_queue_size = 128

    def __init__(self, respond=None, *, script=(), info=None, pages=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond, self.script = respond or reply(), list(script)
        self.pages = (pages or {}) | ({"/v1/info": reply(info)} if info else {})
        self.posts, self.gets = [], []
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def refusing_url():
    """The URL of a port that is ours, so that nothing else takes it, but does not listen."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
