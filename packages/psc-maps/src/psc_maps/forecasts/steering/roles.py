"""The roles of a steering test's pushes, for its table's header."""

from psc_core.internal import Controlled, Method

_STEERING = "steering"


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
