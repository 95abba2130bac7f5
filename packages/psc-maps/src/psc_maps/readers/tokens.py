"""The subword tokens in the reader `text`: TF-IDF of all that are visible, and of the latest."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator

from psc_core import Examples, Reader
from psc_maps.readers.tf_idf import count_ids, running_tf_idf, side_by_side, tf_idf

_RECENT_TOKENS = 16


class Tokens(Reader):
    """Reads the model's own tokens, which show what words do not, such as parts of a number."""

    reads = ("context",)

    def features(self, examples: Examples) -> Iterator[tuple[str, LinearOperator]]:
        added, recent, starts_text = [], [], []
        earlier: Sequence[int] = ()
        for context in examples.contexts():
            tokens = context.tokens
            if tokens[: len(earlier)] != earlier:
                earlier = ()
            starts_text.append(not earlier)
            added.append(np.array(tokens[len(earlier) :], np.int64))
            recent.append(np.array(tokens[-_RECENT_TOKENS:], np.int64))
            earlier = tokens
        blocks = [
            running_tf_idf(count_ids(added), np.array(starts_text), examples.training),
            tf_idf(count_ids(recent), np.arange(len(recent)), examples.training),
        ]
        yield "tokens", side_by_side(blocks)
