"""Carries a peer's directions into the studied model's, by the tokens that the two have in common.

A model holds a topic's words in directions that its own output head can read. A map that is fitted
to examples knows only the topics among those, and this knows every word of both vocabularies.
"""

import numpy as np

from psc_core.base.errors import PscError
from psc_core.model.protocol import LanguageModel
from psc_core.model.request import Floats

_SHRINKAGE = 0.01
Head = tuple[dict[str, int], Floats]
"""Each token by its spelling, and the `[vocabulary, d_model]` rows of a model's output head."""


def head_of(model: LanguageModel) -> Head:
    axes = np.eye(model.info.d_model, dtype=np.float32)
    logits = model.unembed(axes)
    logits -= model.unembed(-axes)  # That leaves out any bias of the head or of the final norm.
    # Some tokenisers drop the space of a text's first token.
    anchor = model.tokenize("a")[-1:]
    start = len(model.detokenize(anchor))
    tokens: dict[str, int] = {}
    for token in range(logits.shape[1]):
        spelling = model.detokenize([*anchor, token])[start:]
        if spelling.strip() and "\ufffd" not in spelling:
            tokens.setdefault(spelling, token)
    return tokens, logits.T


def word_bridge(peer: Head, studied: Head) -> Floats:
    """Return `[peer's d_model, studied d_model]`: least squares between the shared tokens' rows."""
    shared = sorted(peer[0].keys() & studied[0].keys())
    if len(shared) < 2:
        raise PscError("The peer shares no tokens with the studied model. Name another peer.")
    theirs, ours = (
        _whitened(rows[[tokens[word] for word in shared]]) for tokens, rows in (peer, studied)
    )
    return theirs.T @ ours / len(shared)


def _whitened(rows: Floats) -> Floats:
    """Even out the directions, a few of which only say how frequent a token is."""
    centred = rows - rows.mean(0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(rows))
    scales = (variances + _SHRINKAGE * variances.mean()) ** -0.5
    return centred @ (directions * scales @ directions.T).astype(np.float32)
