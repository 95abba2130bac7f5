"""Serves an application on 127.0.0.1, from a thread of its own."""

import errno
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from psc_core import PscError

HOST = "127.0.0.1"
USUAL_PORT = 7720
_PORTS_TRIED = 20
_SECONDS_TO_FINISH = 2


def claim_port(port: int | None) -> socket.socket:
    """Return a socket that listens on the port, or by default on a free one near the usual."""
    candidates = range(USUAL_PORT, USUAL_PORT + _PORTS_TRIED) if port is None else [port]
    for candidate in candidates:
        try:
            return socket.create_server((HOST, candidate))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise PscError(f"Cannot listen on the port {candidate}: {error}.") from None
    raise PscError(f"The port {candidates[0]} is in use. Choose another with --port.")


@contextmanager
def listening(app: ASGIApp, port: socket.socket) -> Iterator[None]:
    """Answer requests until the block ends. Those that come before uvicorn is up wait for it."""
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        access_log=False,  # Each path holds the token.
        log_config=None,
        log_level="error",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([port],), name="workbench", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
