"""Lays out activations and context vectors as the input rows of a map."""

from collections.abc import Sequence

import numpy as np
import torch

from psc_core.kit import Floats


def build_inputs(
    blocks: Sequence[tuple[str, str | None]],
    sites: Sequence[str],
    activations: Floats | None,
    context: Floats | None,
) -> torch.Tensor:
    """Return `[examples, width]`: `d_model` columns for each block, and then the context.

    A block is a site, and the site to subtract from it, if any. `activations` is
    `[examples, sites, d_model]`, and `context` is `[examples, vectors, embedding width]`.
    """
    terms: list[tuple[Floats, Floats | int]] = []
    if activations is not None:
        streams = dict(zip(sites, activations.swapaxes(0, 1), strict=True))
        for site, earlier_site in blocks:
            terms.append((streams[site], streams[earlier_site] if earlier_site else 0))
    if context is not None:
        terms.append((context.reshape(len(context), -1), 0))

    examples = len(terms[0][0])
    width = sum(values.shape[1] for values, _ in terms)
    # Each difference goes straight to its place, since the rows run to hundreds of megabytes.
    inputs = np.empty((examples, width), np.float32)
    start = 0
    for values, subtracted in terms:
        end = start + values.shape[1]
        np.subtract(values, subtracted, out=inputs[:, start:end])
        start = end
    return torch.from_numpy(inputs)
