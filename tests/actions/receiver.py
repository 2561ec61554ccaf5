"""An HTTP server on loopback that stands in for PagerDuty, Slack or a team's own endpoint."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = (None, {}, b"")


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    time_ns: int

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Gives the `answers` (status, headers, body) in turn, and then `usual`, which may be a function of the request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.answers, self.usual = [], [], (200, {}, b"")

    def handle_error(self, *_):
        """A sender that was killed leaves a broken connection."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, time.time_ns())
        answer = self.server.answers.pop(0) if self.server.answers else self.server.usual
        self.server.requests.append(request)
        status, headers, body = answer(request) if callable(answer) else answer
        if status:
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_PATCH = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        thread = threading.Thread(target=receiver.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
            thread.join()
