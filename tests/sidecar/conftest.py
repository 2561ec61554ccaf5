import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        status = server.status(self.path, body) if callable(server.status) else server.status
        (server.taken if status == 200 else server.refused).append((self.path, self.headers, body))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    """A mock OTLP/HTTP back end. Its `status` is a number, or a function of the path and the body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Endpoint) as server:
        server.url, server.status, server.taken, server.refused = f"http://127.0.0.1:{server.server_port}", 200, [], []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
