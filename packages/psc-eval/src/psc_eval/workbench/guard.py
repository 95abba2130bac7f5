"""Lets through only the requests of the workbench's own page, and gives every answer its headers.

The token is the first part of the path. A cookie would go to every other port of 127.0.0.1 too.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
"""Any port will do, since `ssh -L` may forward another. No stranger's site has such a name."""
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def new_token() -> str:
    """Return 128 random bits, in characters that a terminal takes for part of a link."""
    return secrets.token_hex(16)


class Guard:
    """Wraps an ASGI application, whose routes then stand under `/TOKEN/`."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        reason = self._reason_to_refuse(scope)
        if reason:
            await JSONResponse({"error": reason}, 403)(scope, receive, send_with_headers)
            return
        await self._app({**scope, "root_path": f"/{self._token}"}, receive, send_with_headers)

    def _reason_to_refuse(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK_HOST.fullmatch(host):
            return "The workbench answers only at 127.0.0.1 or localhost."
        if any(origin != f"http://{host}" for origin in headers.getlist("origin")):
            return "The workbench answers only its own page."
        given_token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given_token.encode(), self._token.encode()):
            return "Open the whole address that `psc serve` has printed. It is new at each start."
        return None
