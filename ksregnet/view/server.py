"""The live page's web server: read-only, on loopback, and at an address that cannot be guessed."""

import re
import secrets
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any, Self

from pydantic_core import to_json

from ksregnet.view.camera import Camera
from ksregnet.view.feed import Feed
from ksregnet_core.gating.decision import reason_for

LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, for an SSH tunnel
QUESTION = re.compile(r"(state|picture)\?after=(-?\d{1,15})")
FILES = {"": "page.html", **{name: name for name in ("page.css", "page.js", "images.js", "trace.js")}}
TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
FAREWELL_S = 0.5  # how long an open page gets to learn why the run ended
STOP_POLL_S = 0.1


class LiveView(ThreadingHTTPServer):
    """For a `with` block around a run, whose watcher is `feed`. The page is at `address`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.feed = Feed()
        self.camera = Camera(self.feed)
        self.root = f"/{secrets.token_hex(8)}/"  # loopback is open to every user of the machine
        self.address = f"http://127.0.0.1:{self.server_port}{self.root}"
        self.opened, self.told_the_end = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(STOP_POLL_S,), name="view", daemon=True).start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.feed.end(reason_for(error))
        if self.opened.is_set():
            self.told_the_end.wait(FAREWELL_S)
        self.shutdown()
        self.server_close()
        self.camera.stop()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # which is a browser that went away
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: LiveView
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 10

    def do_GET(self) -> None:
        view = self.server
        if not LOOPBACK_HOST.fullmatch(self.headers.get("Host", "")):  # or a web site could point its own name here
            self.send_error(HTTPStatus.FORBIDDEN, "This page answers only at a loopback address")
        elif self.path.startswith(view.root):
            self._answer(self.path.removeprefix(view.root))
        else:
            self.send_error(HTTPStatus.NOT_FOUND, "Use the whole address that ksregnet printed")

    def log_message(self, *_: object) -> None:
        """The terminal is the progress line's."""

    def _answer(self, name: str) -> None:
        view, question = self.server, QUESTION.fullmatch(name)
        if name in FILES:
            self._send(files(__package__).joinpath(FILES[name]).read_bytes(), TYPES[FILES[name].split(".")[1]])
        elif name == "setup":
            self._send_json(view.camera.setup())
        elif question and question[1] == "picture":
            self._send_json(view.camera.picture(int(question[2])))
        elif question:
            view.opened.set()
            self._send_json(state := view.feed.state(int(question[2])))
            if state["ended"]:
                view.told_the_end.set()
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send_json(self, answer: dict[str, Any]) -> None:
        self._send(to_json(answer, inf_nan_mode="null", fallback=lambda array: array.tolist()), "application/json")

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in (HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
