import contextlib
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lcdata.providers.local.threads import ENVIRONMENT

# These tests import the native packages before a provider has had the chance to set this.
os.environ.update(ENVIRONMENT)


class Hub(BaseHTTPRequestHandler):
    """Serves `server.repos`, a dict of {file name: bytes} for each repository, and refuses the others."""

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path))
        _, owner, name, action, _, *file = self.path.split("?")[0].removeprefix("/api/models").split("/")
        files = hub.repos.get(f"{owner}/{name}")
        if files is None:
            return self.send_error(403)
        file = "/".join(file)
        listing = [{"type": "file", "path": path, "size": len(files[path]), "oid": "0"} for path in files]
        body = json.dumps(listing).encode() if action == "tree" else files.get(file)
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()
        if self.command == "GET" and hub.stall and action == "resolve":
            self.wfile.write(body[:1])
            hub.stalled.set()
            with contextlib.suppress(ConnectionResetError):
                self.rfile.read()
            hub.hung_up.set()
        elif self.command == "GET":
            self.wfile.write(body)
        return None

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def start_hub(monkeypatch, tmp_path):
    """Swaps in a loopback hub and an empty cache. A function, so that a test can fetch real models first."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.stall = [], False
    server.stalled, server.hung_up = threading.Event(), threading.Event()
    server.cache = tmp_path / "cache"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def start(repos):
        server.repos = repos
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("LCDATA_CACHE_DIR", str(server.cache))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        return server

    yield start
    server.shutdown()
    server.server_close()
