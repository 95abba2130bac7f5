"""What a decoder learns from: the training and validation splits, and never the test split."""

from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from psc_core.contracts.decoder import Batch
from psc_core.decoding.guesses import hand_over
from psc_core.io.provenance import derive_seed
from psc_core.io.table_reader import Row
from psc_core.model.protocol import Floats
from psc_core.store.checkpoints import Progress
from psc_core.store.reader import Store

Sites = Sequence[str] | None


class Split:
    """Examples, known by their index. Activations are read only when a batch asks for them."""

    def __init__(
        self,
        rows: Sequence[Row],
        read: Callable[[Sequence[Row], Sites], Floats],
        reads: Collection[str],
        sites: Sites,
    ) -> None:
        self._rows, self._read, self._reads, self._sites = rows, read, reads, sites
        self.repeats = [bool(row["repeats"]) for row in rows]
        """Whether each reference copies an earlier unit of its document."""

    @classmethod
    def of(cls, store: Store, split: str, reads: Collection[str], sites: Sites) -> "Split":
        rows: list[Row] = []
        for shard in store.shards:
            tokens, compact = None, array("i")  # A list of them would take many times the memory.
            for row in (row for row in store.examples(shard) if row["split"] == split):
                if row["tokens"] is not tokens:
                    tokens, compact = row["tokens"], array("i", row["tokens"])
                rows.append(row | {"tokens": compact, "labels": None})
        return cls(rows, partial(_stored, store), reads, sites)

    def __len__(self) -> int:
        return len(self._rows)

    def batch(self, indices: Iterable[int]) -> Batch:
        """What `decode` would be handed for these examples, and their `references` too."""
        rows = [self._rows[index] for index in indices]
        seeds = [derive_seed(row["example"]) for row in rows]
        read = partial(self._read, rows, self._sites)
        return hand_over({*self._reads, "reference"}, rows, seeds, read)

    def following(self, index: int) -> list[int]:
        """A reference's tokens and up to two more: the break, which teaches where to stop."""
        row = self._rows[index]
        return list(row["tokens"][row["position"] + 1 : row["end"] + 2])


def _stored(store: Store, rows: Sequence[Row], sites: Sites) -> Floats:
    return store.read([row["shard"] for row in rows], [row["row"] for row in rows], sites)


@dataclass(frozen=True)
class Lessons:
    """All that `TrainedDecoder.fit` is handed."""

    train: Split
    validation: Split
    seed: int
    """Draw all randomness from it."""
    progress: Progress
    """`save` the state there now and then, and start from its `tensors` if it has any."""
