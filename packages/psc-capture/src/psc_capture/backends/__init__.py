"""The ways to run a model: through nnsight, here or on NDIF, or behind a server."""
