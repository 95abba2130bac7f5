"""Made-up rollouts at the boundaries of a real store."""

from itertools import groupby

import numpy as np

from psc_core import internal
from support.futures_tables import rollout_row, write_futures_rows


def futures_of_store(folder, studied, draw, documents=None, **settings):
    """`draw(example, generator)` gives the outcomes at a boundary. The last one is the actual."""
    boundaries, rollouts = [], []
    studied = studied.with_cut_units()
    generator = np.random.default_rng(0)
    examples = (example for shard in studied.shards for example in studied.examples(shard))
    for document, members in groupby(examples, lambda example: example.document):
        if documents is not None and document not in documents:
            continue
        of_document = list(members)
        first, last = of_document[0], of_document[-1]
        drawn = [list(map(str, draw(example, generator))) for example in of_document]
        for example, outcomes in zip(of_document, drawn, strict=True):
            boundary = {name: example.get(name) for name in internal.BOUNDARIES_SCHEMA.names}
            boundary |= internal.place_in_text(example, example is first)
            boundary |= {
                "written": example.position - first.position,
                "remaining": last.end - example.position - 1,
                "actual": drawn[-1][-1],
                "settles": example is last,
            }
            boundaries.append(boundary)
            rollouts += [rollout_row(boundary, *sampled) for sampled in enumerate(outcomes)]
    recorded = {"store": studied.origin, "outcome": "matches:tide"} | settings
    return write_futures_rows(folder, boundaries, rollouts, **recorded)
