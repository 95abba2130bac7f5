"""What each reader is given and the part that it plays, for the tables and their headers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from psc_core import Reader, internal
from psc_core.internal import Controlled, Method

DERIVED_READERS = (
    *("text", "both", "text+untrained", "text+peer", "against"),
    *("forced", "text+forced", "entropy", "text+entropy"),
)
"""The readers that psc makes by itself."""


@dataclass(frozen=True)
class Signal:
    """An opponent that reads what the studied model puts out, and not its activations."""

    role: Literal["forced", "entropy"]
    reads: str
    """The column `reads`."""
    description: str
    """What it reads, in words that can follow "reads"."""
    features: np.ndarray
    """`[examples, width]`, with a row for each of the problem's examples."""


class ReaderRole(NamedTuple):
    reads: str
    """The column `reads`."""
    method: Method


def describe_readers(
    readers: Mapping[str, Reader],
    opponents: internal.Opponents,
    signals: Sequence[Signal],
    family: str,
) -> dict[str, ReaderRole]:
    """Return the roles of the readers, and of those that psc derives from them."""
    roles = {}
    for name, reader in readers.items():
        reads = "+".join(sorted(reader.reads))
        description = f"reads {reader.description or f'the {reads}'}"
        roles[name] = ReaderRole(reads, Method.reading(reader.reads, family, description))

    text = Method.reading(["context"], family, "reads the visible text in all ways, in one fit")
    roles["text"] = ReaderRole("context", text)
    both = Method.reading(
        ["activations", "context"], family, "reads the text and the activations, in one fit"
    )
    roles["both"] = ReaderRole("activations+context", both)

    models = {"untrained": "an untrained model's", "peer": "another model's"}
    for role, opponent in opponents.by_role.items():
        method = Method(
            role=role,
            description=f"reads the text and {models[role]} activations, in one fit",
            family=family,
            controls=Controlled(name="both"),
            model=opponent.name,
            parameters=opponent.parameters,
        )
        roles[f"text+{role}"] = ReaderRole("other activations+context", method)
        if role == "peer":
            changes = {
                "description": "reads another model's stream on the same text",
                "controls": Controlled(name="activations"),
            }
            roles["against"] = ReaderRole("other activations", method.model_copy(update=changes))

    for signal in signals:
        alone = Method(
            role=signal.role,
            description=f"reads {signal.description}",
            family=family,
            controls=Controlled(name="activations"),
        )
        roles[signal.role] = ReaderRole(signal.reads, alone)
        joined = Method(
            role=signal.role,
            description=f"reads the text and {signal.description}, in one fit",
            family=family,
            controls=Controlled(name="both"),
        )
        roles[f"text+{signal.role}"] = ReaderRole(f"{signal.reads}+context", joined)
    return roles
