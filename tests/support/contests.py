"""Tables like those of `psc contest`, with stated cosines."""

import numpy as np
import pyarrow as pa

from psc_core import internal, kit


def _method(role, controls=None, **opponent):
    controlled = internal.Controlled(name=controls) if controls else None
    return internal.Method(
        role=role, description="is a reader", family="contest", controls=controlled, **opponent
    )


METHODS = {
    "activations": _method("activations"),
    "shuffled": _method("shuffled", "activations"),
    "both": _method("joint"),
    "text": _method("text", "both"),
    "previous": _method("text"),
    "text+untrained": _method("untrained", "both", model="untrained", parameters=31_000_000),
    "text+peer": _method("peer", "both", model="gpt2", parameters=124_439_808),
}
WINNING = {
    "activations": 0.4,
    "shuffled": 0.1,
    "both": 0.6,
    "text": 0.45,
    "previous": 0.3,
    "text+untrained": 0.46,
    "text+peer": 0.5,
}
"""Mean cosines with which the answer to every question is yes."""


def write_contest(path, means=WINNING, groups=40, folds=5, **settings):
    """Write two examples a group. Each reader has its exact mean, and noise of deviation 0.05."""
    rows = []
    for reader, mean in means.items():
        noise = np.random.default_rng(list(METHODS).index(reader)).normal(0, 0.05, 2 * groups)
        for example, cosine in enumerate(noise - noise.mean() + mean):
            group = example // 2
            rows.append(
                {"map": reader, "example": str(example), "split": "test"}
                | {"document": f"g{group}", "group": f"g{group}", "topic": "tides"}
                | {"fold": group % folds if folds > 1 else None, "loss": 1 - cosine}
                | {"cosine": cosine, "rank": 1, "candidates": 9}
            )
    table = pa.Table.from_pylist(rows)
    header = kit.Provenance(
        format="losses",
        settings={"contest": True, "folds": folds, "withheld": {}, "unit": "paragraph"} | settings,
        methods={reader: METHODS[reader] for reader in means},
    )
    kit.write_table(path, [table], table.schema, header)
    return path
