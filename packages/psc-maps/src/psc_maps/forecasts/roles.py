"""The roles of a forecast's readers and of its steering's pushes, for their tables' headers."""

from collections.abc import Mapping

from psc_core import Reader
from psc_core.internal import Controlled, Method

_FAMILY = "forecast"
_STEERING = "steering"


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


def random_pushes(count: int) -> list[tuple[str, str]]:
    """Return the names of the push up and the push down along each random direction."""
    return [(f"random-{number} up", f"random-{number} down") for number in range(1, count + 1)]


def describe_pushes(random_directions: int) -> dict[str, Method]:
    """Return the record of each value in a steering table's column `direction`."""
    methods = {
        "none": Method(
            role="blank",
            description="leaves the stream as it is",
            family=_STEERING,
            controls=Controlled(),
        ),
        "up": Method(
            role="activations",
            description="pushes the stream along the forecast's direction",
            family=_STEERING,
        ),
        "down": _opposite_of("up"),
    }
    for up, down in random_pushes(random_directions):
        methods[up] = methods["up"].randomised("up")
        methods[down] = _opposite_of(up)
    return methods


def _opposite_of(push: str) -> Method:
    return Method(
        role="other",
        description="pushes as far as {original}, the opposite way",
        family=_STEERING,
        controls=Controlled(name=push),
    )
