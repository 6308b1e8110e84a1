"""A loopback file server with fault injection."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    """Serve `files` by path.

    Each file request consumes one of `faults`: None, an HTTP status, or "drop", which closes the
    connection after half of the body. `requests` logs each path and the start of its range.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.base_url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, [], []
        self.supports_ranges = True

    def handle_error(self, request, client_address):
        """Ignore clients that disconnect before the end of a response."""


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((path, start))
        fault = server.faults.pop(0) if server.faults and not path.startswith("/api/") else None
        if path not in server.files or isinstance(fault, int):
            return self.send_error(fault or 404)
        start *= server.supports_ranges
        body = server.files[path][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_files():
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
