"""What the readers `forced` and `entropy` are given at a boundary: nothing from later ones.

Each function takes the rows of whole documents, in order, and returns a row of features for each.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from psc_maps.forecasts.futures.classes import NON_ANSWERS

_LEAST_ENTROPY = 1e-3
_LEAST_PROBABILITY = 1e-4
_RECENT_BOUNDARIES = 3


def entropy_features(entropies: pd.DataFrame) -> pd.DataFrame:
    """Return the entropy and its history, plainly and on a logarithmic scale."""
    entropy = entropies["entropy"]
    features: dict[str, pd.Series] = {}
    for scale, values in {"plain": entropy, "log": np.log(entropy + _LEAST_ENTROPY)}.items():
        by_document = values.groupby(entropies["document"])
        features |= {
            f"{scale} now": values,
            f"{scale} previous": by_document.shift().fillna(values),
            f"{scale} first": by_document.transform("first"),
            f"{scale} highest": by_document.cummax(),
            f"{scale} lowest": by_document.cummin(),
            f"{scale} mean": _mean_so_far(values, entropies["document"]),
        }
    return pd.DataFrame(features)


def forced_features(
    forced: pd.DataFrame, members: Sequence[Sequence[str]] | None, answers: pd.Series
) -> pd.DataFrame:
    """Return the forced outcome's class, its confidence, and how steady the answer has been.

    `members` are the outcomes of each class. They are None if the answers are open, where a forced
    answer's class would give away the response's own answer. The forced `answers` are only
    compared with each other.
    """
    documents = forced["document"]
    confidence = forced["confidence"].astype(float).fillna(0)
    gives_answer = forced["outcome"].notna() & ~forced["outcome"].isin(NON_ANSWERS)
    times_before = answers.groupby([documents, answers]).cumcount()
    boundaries_before = documents.groupby(documents).cumcount()
    by_document = answers.groupby(documents)
    marks = {"gives an answer": gives_answer}
    for distance in range(1, _RECENT_BOUNDARIES + 1):
        marks[f"as {distance} before"] = gives_answer & (answers == by_document.shift(distance))
    for index, outcomes in enumerate(members or ()):
        marks[f"class {index}"] = forced["outcome"].isin(outcomes)

    features = {
        "log confidence": np.log(confidence + _LEAST_PROBABILITY),
        "log doubt": np.log(1 - confidence + _LEAST_PROBABILITY),
        "share of earlier answers": times_before / boundaries_before.clip(lower=1),
    }
    for name, mark in marks.items():
        features |= {
            name: mark,
            f"{name}, confidently": mark * confidence,
            f"{name}, very confidently": mark * confidence**4,
            f"{name}, so far": _mean_so_far(mark.astype(float), documents),
            f"{name}, confidently so far": _mean_so_far(mark * confidence, documents),
        }
    return pd.DataFrame(features).astype(float)


def _mean_so_far(values: pd.Series, documents: pd.Series) -> pd.Series:
    by_document = values.groupby(documents)
    return by_document.cumsum() / (by_document.cumcount() + 1)
