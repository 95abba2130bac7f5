"""Reads the maps, and the unfinished fits, that earlier releases wrote."""

from typing import Any

from psc_core.kit import Provenance

OLD_CONTEXT_VECTORS = 2
"""A map of format 1 has vectors of only the prompt and the previous unit, each perhaps cut off."""
OLD_CONTEXT_FAULT = (
    "an earlier release fitted it, on only the start of the prompt and the previous unit"
)


def upgrade_map_header(fields: dict[str, Any]) -> dict[str, Any]:
    """Fill in the fields that a map's header lacks if it was written before they existed."""
    if "folds" not in fields["settings"]:
        fields = {"folds": 1} | fields
    if fields.get("version") != 1:  # A later header has the others, unless it is damaged.
        return fields
    implied: dict[str, Any] = {
        "held_out": None,
        "soft_prompt_history": [],
        "encoder_revision": None,
        "context_vectors": OLD_CONTEXT_VECTORS,
        "unit": "paragraph",
    }
    return implied | fields


def has_old_context(reads: str, context_vectors: int) -> bool:
    """Return whether a map reads the context, and sees less of it than a control should."""
    return reads != "activations" and context_vectors == OLD_CONTEXT_VECTORS


def began_with_old_context(unfinished_fit: Provenance) -> bool:
    """Return whether an unfinished fit has learnt from other inputs than it would get today."""
    return unfinished_fit.version == 1 and unfinished_fit.settings["reads"] != "activations"
