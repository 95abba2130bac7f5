"""A request as the passes take it, and its transplants gathered for a batch."""

from __future__ import annotations

from typing import TypedDict

import torch


class Transplant(TypedDict):
    """Values for the stream of one token, at some depths."""

    position: int
    depths: list[int]
    values: torch.Tensor
    """`[depths, d_model]`"""


class Prompt(TypedDict):
    tokens: list[int]
    transplants: list[Transplant]


class Patch(TypedDict):
    """All that overwrites a batch's stream at one depth: a vector for each row and column."""

    rows: torch.Tensor
    columns: torch.Tensor
    values: torch.Tensor
    """`[n, d_model]`"""


Patches = dict[int, Patch]
"""The patch at each depth that has one."""


def last_position(prompt: Prompt) -> int:
    return len(prompt["tokens"]) - 1


def gather_patches(transplants: list[list[Transplant]]) -> Patches:
    """The patches of a batch, from each row's transplants. A position becomes a column."""
    entries: dict[int, list[tuple[int, int, torch.Tensor]]] = {}
    for row, transplants_of_row in enumerate(transplants):
        for transplant in transplants_of_row:
            for depth, vector in zip(transplant["depths"], transplant["values"], strict=True):
                entries.setdefault(depth, []).append((row, transplant["position"], vector))
    patches: Patches = {}
    for depth, entries_at_depth in entries.items():
        rows, columns, vectors = zip(*entries_at_depth, strict=True)
        patches[depth] = {
            "rows": torch.tensor(rows),
            "columns": torch.tensor(columns),
            "values": torch.stack(vectors),
        }
    return patches


def before_last_token(prompt: Prompt) -> list[Transplant]:
    last = last_position(prompt)
    return [transplant for transplant in prompt["transplants"] if transplant["position"] < last]


def shifted(transplants: list[Transplant], offset: int) -> list[Transplant]:
    """The transplants, each so many tokens later."""
    return [
        {**transplant, "position": transplant["position"] + offset} for transplant in transplants
    ]
