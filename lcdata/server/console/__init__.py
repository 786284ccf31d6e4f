"""The console's pages and files, and /voice.js. They hold no data: the browser gets that with a token."""

import zlib
from functools import cache
from pathlib import Path

import trio
from quart import Response, request
from quart_trio.wrappers import TrioResponse

import lcdata
from lcdata.errors import NotFoundError
from lcdata.server.routing import Route
from lcdata.server.state import RequestContext

PAGES = {
    "/overview": "overview",
    "/runs": "runs",
    "/calls": "calls",
    "/approvals": "approvals",
    "/": "nodes",
    "/talk": "talk",
    "/builder": "builder",
    "/graphs": "graphs",
}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml", "": "text/html"}
_SHARED_SHEETS = ("/console/controls.css", "/console/pages.css", "/console/diagrams.css", "/console/chat.css")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "media-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


async def serve_file(context: RequestContext, **_: str) -> Response:
    files = await trio.to_thread.run_sync(_load_files)
    if request.path not in files:
        raise NotFoundError("the console has no such file")
    body = files[request.path]
    headers = {
        "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
        # Any site may load <lcdata-voice>, and a browser asks for this before it runs a module or a worklet.
        **({"Access-Control-Allow-Origin": "*"} if request.path.endswith(".js") else {}),
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
        "ETag": f'"{zlib.crc32(body):x}"',
    }
    # A 304 needs the type too: Quart's default is HTML, which a browser blocks as another site's script.
    content_type = f"{_MEDIA_TYPES[Path(request.path).suffix]}; charset=utf-8"
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return TrioResponse(b"", 304, headers, content_type=content_type)
    return TrioResponse(body, 200, headers, content_type=content_type)


_FILE_PATHS = ("/voice.js", "/console/<name>", "/console/<folder>/<name>")
routes = [Route(serve_file, "GET", path, public=True) for path in (*PAGES, *_FILE_PATHS)]


@cache
def _load_files() -> dict[str, bytes]:
    from jinja2 import Environment, FileSystemLoader

    here = Path(__file__).parent
    templates = Environment(loader=FileSystemLoader(here / "pages"), autoescape=True)
    files = {
        f"/console/{file.relative_to(here / 'static').as_posix()}": file.read_bytes()
        for file in sorted((here / "static").rglob("*.*"))
        if file.suffix in _MEDIA_TYPES
    }
    files["/voice.js"] = files.pop("/console/voice.js")
    for path, page in PAGES.items():
        # A page also gets the style sheets in the folder of its name.
        own = [name for name in files if name.startswith(f"/console/{page}/") and name.endswith(".css")]
        values = {
            "page": page,
            "pages": PAGES,
            "sheets": [*_SHARED_SHEETS, *own],
            "version": lcdata.__version__,
        }
        files[path] = templates.get_template(f"{page}.html").render(values).encode()
    return files
