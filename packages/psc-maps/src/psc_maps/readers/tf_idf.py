"""TF-IDF matrices that are never written out, since their rows repeat or contain one another.

A boundary sees all that the one before it saw. So only what each adds is stored, and products with
the matrix are running sums. Else memory would grow with the square of a trace's length.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

Text = TypeVar("Text")
_Product = Callable[[np.ndarray], np.ndarray]
_HASHED_COLUMNS = 2**22
"""With so many, two terms seldom share a column, and there is no vocabulary to hold."""
_MIN_TEXTS_PER_TERM = 2


def count_terms(texts: Iterable[Text], terms_of: Callable[[Text], list[str]]) -> sparse.csr_array:
    """Return how often each term stands in each text, `[texts, terms]`."""
    counter = HashingVectorizer(
        analyzer=terms_of, n_features=_HASHED_COLUMNS, alternate_sign=False, norm=None
    )
    counts = counter.transform(texts)
    return _without_empty_columns(counts.data, counts.indices, counts.indptr)


def count_ids(texts: Sequence[np.ndarray]) -> sparse.csr_array:
    """Return how often each token stands in each text of token ids, `[texts, tokens]`."""
    ids = np.concatenate(texts)
    row_starts = np.cumsum([0, *map(len, texts)])
    counts = _without_empty_columns(np.ones(len(ids)), ids, row_starts)
    counts.sum_duplicates()
    return counts


def _without_empty_columns(
    counts: np.ndarray, columns: np.ndarray, row_starts: np.ndarray
) -> sparse.csr_array:
    used_columns, places = np.unique(columns, return_inverse=True)
    shape = len(row_starts) - 1, max(len(used_columns), 1)
    return sparse.csr_array((counts, places, row_starts), shape)


def tf_idf(
    counts: sparse.csr_array, text_of_row: np.ndarray, training: np.ndarray
) -> LinearOperator:
    """Return the matrix whose row `n` is the TF-IDF of the text `text_of_row[n]` of `counts`.

    A text that many rows share is held once. The IDF comes from the `training` rows.
    """
    used_texts, place_of_row = np.unique(text_of_row, return_inverse=True)
    training_texts = np.unique(text_of_row[training])
    terms, idf = _common_terms(counts[training_texts])
    weights = counts[used_texts][:, terms]
    weights.data = _term_frequency(weights.data) * idf[weights.indices]
    selection = _one_hot(place_of_row, len(used_texts))
    return aslinearoperator(selection) @ aslinearoperator(normalize(weights))


def running_tf_idf(
    added: sparse.csr_array, starts_text: np.ndarray, training: np.ndarray
) -> LinearOperator:
    """Return the TF-IDF matrix of texts that grow from row to row.

    `added` counts the terms that each row adds, and is negative for those that it takes away.
    `starts_text` marks the rows that begin anew.
    """
    text_of_row = np.cumsum(starts_text) - 1
    first_rows = np.flatnonzero(starts_text)
    rows_of_texts = _one_hot(text_of_row, len(first_rows))[training].T.tocsr()
    whole_counts = rows_of_texts @ added[training].maximum(0)
    terms, idf = _common_terms(whole_counts[np.unique(text_of_row[training])])

    # Each entry becomes the change that its row makes to its term's weight.
    changes = added[:, terms].tocsc()
    term_of_entry = np.repeat(np.arange(len(terms), dtype=np.int32), np.diff(changes.indptr))
    count_so_far = _counts_so_far(changes.data, term_of_entry, text_of_row[changes.indices])
    weight_after = _term_frequency(count_so_far) * idf[term_of_entry]
    weight_before = _term_frequency(count_so_far - changes.data) * idf[term_of_entry]
    changes.data = weight_after - weight_before

    def sum_within_text(values: np.ndarray) -> np.ndarray:
        """Return, for each row, the sum of the values from its text's first row up to it."""
        sums = np.cumsum(values, axis=0)
        sum_before_text = sums[first_rows] - values[first_rows]
        return sums - sum_before_text[text_of_row]

    added_squares = np.bincount(changes.indices, weight_after**2 - weight_before**2, len(training))
    inverse_lengths = 1 / np.sqrt(np.maximum(sum_within_text(added_squares), 1))[:, None]

    def times(weights: np.ndarray) -> np.ndarray:
        return inverse_lengths * sum_within_text(changes @ weights)

    def transposed_times(values: np.ndarray) -> np.ndarray:
        # A row's changes count for that row and for every later one of its text.
        scaled = inverse_lengths * values
        sum_of_text = np.add.reduceat(scaled, first_rows)[text_of_row]
        return changes.T @ (sum_of_text - sum_within_text(scaled) + scaled)

    return _operator(changes.shape, times, transposed_times)


def side_by_side(blocks: list[LinearOperator]) -> LinearOperator:
    """Return the matrix that has the blocks' columns, one block after another."""
    ends = np.cumsum([block.shape[1] for block in blocks])

    def times(weights: np.ndarray) -> np.ndarray:
        parts = np.split(weights, ends[:-1])
        return np.sum([block @ part for block, part in zip(blocks, parts, strict=True)], axis=0)

    def transposed_times(values: np.ndarray) -> np.ndarray:
        return np.concatenate([block.T @ values for block in blocks])

    return _operator((blocks[0].shape[0], ends[-1]), times, transposed_times)


def _operator(
    shape: tuple[int, int], times: _Product, transposed_times: _Product
) -> LinearOperator:
    """Return the operator that has these products with matrices."""
    return LinearOperator(
        shape,
        matvec=lambda vector: times(vector.reshape(-1, 1)),
        rmatvec=lambda vector: transposed_times(vector.reshape(-1, 1)),
        matmat=times,
        rmatmat=transposed_times,
        dtype=float,
    )


def _counts_so_far(counts: np.ndarray, terms: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """Return each entry's running count of its term in its text. Entries go by term, then row."""
    starts_count = (np.diff(terms, prepend=-1) != 0) | (np.diff(texts, prepend=-1) != 0)
    totals = np.cumsum(counts)
    total_at_start = np.maximum.accumulate(np.where(starts_count, totals - counts, 0))
    return totals - total_at_start


def _common_terms(training_counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms that several training texts have, and their inverse document frequency."""
    texts, columns = training_counts.shape
    texts_with_term = np.bincount(training_counts.indices, minlength=columns)
    terms = np.flatnonzero(texts_with_term >= _MIN_TEXTS_PER_TERM)
    if not len(terms):
        terms = np.array([0])  # A matrix needs a column.
    return terms, 1 + np.log((1 + texts) / (1 + texts_with_term[terms]))


def _term_frequency(counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, 1 + np.log(np.maximum(counts, 1)), 0)


def _one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows = np.arange(len(columns))
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(rows), width))
