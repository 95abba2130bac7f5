"""The ways to run a model: through nnsight, here or on NDIF, or behind a server."""

# nnsight gives every object an attribute `save`, after which anyio cannot define these classes.
# Inspect's reader, and any other user of anyio, would then fail in this process.
from anyio.abc import SocketAttribute  # noqa: F401
from anyio.streams.file import FileStreamAttribute  # noqa: F401
from anyio.streams.tls import TLSAttribute  # noqa: F401
