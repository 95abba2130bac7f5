"""The ways to run a model: through nnsight, here or on NDIF, or behind a server."""

from anyio import TypedAttributeSet

# nnsight gives every object an attribute `save`, and anyio refuses to define those of its classes
# that have an attribute without an annotation. Inspect's reader would then fail in this process.
TypedAttributeSet.__annotations__ = {"save": object}
