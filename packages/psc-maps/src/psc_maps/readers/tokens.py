"""The subword tokens in the reader `text`: TF-IDF of all that are visible, and of the latest."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator

from psc_core import Examples, Reader
from psc_maps.readers.growing_text import GrowingText, starts_later_turn
from psc_maps.readers.tf_idf import count_ids, running_tf_idf, side_by_side, tf_idf

_RECENT_TOKENS = 16


class Tokens(Reader):
    """Reads the model's own tokens, which show what words do not, such as parts of a number."""

    reads = ("context",)

    def features(self, examples: Examples) -> Iterator[tuple[str, LinearOperator]]:
        visible = GrowingText[Sequence[int]]()
        pieces, recent = [], []
        rows = zip(examples.contexts(), starts_later_turn(examples), strict=True)
        for context, is_later_turn in rows:
            for piece in visible.new_pieces(context.tokens, is_later_turn):
                pieces.append(np.array(piece, np.int64))
            recent.append(np.array(context.tokens[-_RECENT_TOKENS:], np.int64))
        added = visible.counts_by_row(count_ids(pieces))
        blocks = [
            running_tf_idf(added, np.array(visible.starts_text), examples.training),
            tf_idf(count_ids(recent), np.arange(len(recent)), examples.training),
        ]
        yield "tokens", side_by_side(blocks)
