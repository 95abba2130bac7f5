"""The reader `words`: TF-IDF of all the visible text, the prompt, the latest unit and the end.

A boundary sees all that the one before it saw. So only what each adds is stored, and products with
the matrix are running sums. Else memory would grow with the square of a trace's length.
"""

import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import regex
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from psc_core import Context, Examples, Reader, kit

_TERM = regex.compile(rf"{kit.WORD}|\S|\n", regex.V1)
_DIGIT = regex.compile(r"\d")


def terms(text: str) -> list[str]:
    """Words and signs, alone and in pairs. A number counts again by its shape, as 000 for 365."""
    spelt = _TERM.findall(unicodedata.normalize("NFC", text))
    words = [word.lower() for word in spelt]
    shapes = [_DIGIT.sub("0", word) if word[0].isdigit() else word for word in words]
    numbers = [f"#{shape}" for shape in shapes if shape[0] == "0"]
    capitals = [word for word in spelt if word != word.lower()]
    return [*words, *numbers, *capitals, *map(" ".join, pairwise(shapes))]


def _ending(context: Context) -> list[str]:
    """The last tokens and characters, exactly as they stand."""
    tokens = [f"token {context.tokens[-count:]}" for count in (1, 2, 3)]
    return [*tokens, *(f"text {context.text[-count:]}" for count in (1, 2, 3, 4))]


class Words(Reader):
    reads = ("context",)
    description = "the words of all the visible text"

    def features(self, examples: Examples) -> Iterator[tuple[str, LinearOperator]]:
        starts, prompts, latest = list[bool](), list[int](), list[int]()
        texts, endings = dict[str, int](), list[list[str]]()

        def additions() -> Iterator[str]:
            before = None
            for context in examples.contexts():
                starts.append(before is None or not context.text.startswith(before))
                prompts.append(texts.setdefault(context.prompt, len(texts)))
                latest.append(texts.setdefault(context.previous, len(texts)))
                endings.append(_ending(context))
                yield context.text[0 if starts[-1] else len(before or "") :]
                before = context.text

        added = _count(additions(), terms)
        counted, training = _count(iter(texts), terms), examples.training
        blocks = [running_tf_idf(added, np.array(starts), training)]
        blocks += [_tf_idf(counted, np.array(rows), training) for rows in (prompts, latest)]
        blocks.append(_tf_idf(_count(iter(endings), list), np.arange(len(endings)), training))
        yield "", _side_by_side(blocks)


def _count(texts: Iterator[object], analyzer: object) -> sparse.csr_array:
    """Hashed into so many columns that two terms seldom meet, and with no vocabulary to hold."""
    counter = HashingVectorizer(
        analyzer=analyzer, n_features=2**22, alternate_sign=False, norm=None
    )
    return sparse.csr_array(counter.transform(texts))


def _idf(counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The terms that stand in two of these training texts or more, and their weights."""
    texts = np.bincount(counts.indices, minlength=counts.shape[1])
    kept = np.flatnonzero(texts >= 2)
    kept = kept if len(kept) else np.arange(1)
    return kept, 1 + np.log((1 + counts.shape[0]) / (1 + texts[kept]))


def _tf(counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, 1 + np.log(np.maximum(counts, 1)), 0)


def _choice(rows: np.ndarray, of: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), rows)), (len(rows), of))


def _tf_idf(counts: sparse.csr_array, rows: np.ndarray, training: np.ndarray) -> LinearOperator:
    """Of the texts at `rows`. One that stands there many times is held once."""
    used, rows = np.unique(rows, return_inverse=True)
    kept, idf = _idf(counts[used[np.unique(rows[training])]])
    weights = counts[used][:, kept]
    weights.data = _tf(weights.data) * idf[weights.indices]
    return aslinearoperator(_choice(rows, len(used))) @ aslinearoperator(normalize(weights))


def running_tf_idf(
    added: sparse.csr_array, starts: np.ndarray, training: np.ndarray
) -> LinearOperator:
    """Each row stands for all that the rows have `added` since the last of the `starts`."""
    runs, firsts = np.cumsum(starts) - 1, np.flatnonzero(starts)
    whole = _choice(runs, len(firsts))[training].T.tocsr() @ added[training]
    kept, idf = _idf(whole[np.unique(runs[training])])
    changes = added[:, kept].tocsc()  # By term, and then by row.
    term = np.repeat(np.arange(len(kept), dtype=np.int32), np.diff(changes.indptr))
    new = (np.diff(term, prepend=-1) != 0) | (np.diff(runs[changes.indices], prepend=-1) != 0)
    total = np.cumsum(changes.data)
    total -= np.maximum.accumulate(np.where(new, total - changes.data, 0))
    after, before = _tf(total) * idf[term], _tf(total - changes.data) * idf[term]
    changes.data = after - before

    def running(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return sums - (sums - values)[firsts][runs]

    squares = running(np.bincount(changes.indices, after**2 - before**2, len(runs)))
    scale = 1 / np.sqrt(np.maximum(squares, 1))

    def transposed(values: np.ndarray) -> np.ndarray:
        scaled = scale * values.ravel()
        return changes.T @ (np.bincount(runs, scaled)[runs] - running(scaled) + scaled)

    return LinearOperator(
        changes.shape, lambda one: scale * running(changes @ one.ravel()), transposed, dtype=float
    )


def _side_by_side(blocks: list[LinearOperator]) -> LinearOperator:
    edges = np.cumsum([block.shape[1] for block in blocks])
    return LinearOperator(
        (blocks[0].shape[0], edges[-1]),
        lambda w: sum(b @ part for b, part in zip(blocks, np.split(w, edges[:-1]), strict=True)),
        lambda values: np.concatenate([block.T @ values for block in blocks]),
        dtype=float,
    )
