"""The ways to run a model: through nnsight, here or on NDIF, or behind a server."""

# nnsight gives every object an attribute `save`, after which anyio cannot define the classes of
# these modules. Inspect's reader, and any other user of anyio, would then fail in this process.
import anyio.streams.file
import anyio.streams.tls  # noqa: F401
