"""The record of each reader's role in a forecast, for the header of its table."""

from collections.abc import Mapping

from psc_core import Reader
from psc_core.internal import Controlled, Method

_FAMILY = "forecast"


def describe_readers(readers: Mapping[str, Reader], has_peer: bool) -> dict[str, Method]:
    """Return the records of the readers, and of `both` and `against`, which psc derives."""
    methods = {}
    for name, reader in readers.items():
        description = reader.description or f"the {'+'.join(sorted(reader.reads))}"
        methods[name] = Method.reading(reader.reads, _FAMILY, f"reads {description}")
    methods["both"] = Method.reading(
        ["activations", "context"], _FAMILY, "reads the activations and the best text reader"
    )
    if has_peer:
        methods["against"] = Method(
            role="peer",
            description="reads another model's stream on the same text",
            family=_FAMILY,
            controls=Controlled(name="activations"),
        )
    return methods
