"""The record of a map's role in a comparison."""

from psc_core.internal import Method

_INPUTS = {
    "activations": (["activations"], "the activations"),
    "context": (["context"], "the visible text"),
    "both": (["activations", "context"], "the activations and the visible text"),
}


def describe_map(inputs: str) -> Method:
    """Return the record of a map that reads `activations`, `context` or `both`."""
    reads, source = _INPUTS[inputs]
    return Method.reading(
        reads, "map", f"is fitted to predict the {{noun}}'s meaning from {source}"
    )
