"""Where to cut a run of rows into parts or batches."""

from collections.abc import Iterable


def even_sizes(total: int, limit: int) -> list[int]:
    """The sizes of parts of `limit` rows, of which the last may be shorter."""
    return [min(limit, total - start) for start in range(0, total, limit)]


def sizes_of_whole_groups(groups: Iterable[int], limit: int) -> list[int]:
    """The sizes of parts of at most `limit` rows, which cut a group only if it is larger than that.

    `groups` are the numbers of rows in the groups, in order.
    """
    sizes: list[int] = []
    for group in groups:
        if sizes and sizes[-1] + group <= limit:
            sizes[-1] += group
        else:
            sizes += even_sizes(group, limit)
    return sizes
