"""A loopback HTTP server for a built book, and headless Chromium."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class SilentHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serve_directory(directory):
    """Serve `directory`, and yield its base URL."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SilentHandler, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def open_browser(base_url, **options):
    """Yield a tab, and a list of its script errors, HTTP errors and blocked external requests."""
    errors = []

    def block_request(route):
        errors.append(f"request to another site: {route.request.url}")
        route.abort()

    def check_response(response):
        if response.status >= 400:
            errors.append(f"missing: {response.url}")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        tab = browser.new_page(**options)
        tab.route(lambda url: not url.startswith(base_url), block_request)
        tab.on("response", check_response)
        tab.on("pageerror", lambda error: errors.append(f"script error on {tab.url}: {error}"))
        yield tab, errors
        browser.close()
