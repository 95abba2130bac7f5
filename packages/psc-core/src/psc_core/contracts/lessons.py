"""What a decoder learns from: the training and validation splits, and never the test split."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from psc_core.contracts.batch import Batch, Sites
from psc_core.io.digests import derive_seed
from psc_core.model.request import Floats
from psc_core.store.checkpoints import Progress
from psc_core.store.example import Example
from psc_core.store.reader import Store
from psc_core.store.spooled_examples import SpooledExamples


class Split:
    """The examples of one split, by index. Those of a store stay on disk until a batch asks."""

    def __init__(
        self,
        examples: Sequence[Example] | SpooledExamples,
        read_activations: Callable[[Sequence[Example], Sites], Floats],
        reads: Collection[str],
        sites: Sites,
    ) -> None:
        self._examples = examples
        self._read_activations = read_activations
        self._reads = reads
        self._sites = sites
        self.repeats: list[bool] = []
        """Whether each reference copies an earlier unit of its document."""
        self.groups: list[int] = []
        """The number of each example's group. A cross-validation must keep each group whole."""
        numbers: dict[str, int] = {}
        for example in examples:
            self.repeats.append(bool(example.repeats))
            self.groups.append(numbers.setdefault(example.group, len(numbers)))

    @classmethod
    def of(
        cls,
        store: Store,
        split: str,
        reads: Collection[str],
        sites: Sites,
        activations: Store | None = None,
    ) -> "Split":
        """A split of a store. The `activations` may be those of another with the same rows."""
        every_example = (example for shard in store.shards for example in store.examples(shard))
        in_split = (example for example in every_example if example.split == split)
        return cls(SpooledExamples(in_split), (activations or store).activations_of, reads, sites)

    def __len__(self) -> int:
        return len(self._examples)

    def batch(self, indices: Iterable[int]) -> Batch:
        """What `decode` would be handed for these examples, and their `references` too."""
        examples = [self._examples[index] for index in indices]
        seeds = [derive_seed(example.id) for example in examples]
        read_activations = partial(self._read_activations, examples, self._sites)
        return Batch.of(examples, {*self._reads, "reference"}, seeds, read_activations)

    def following(self, index: int) -> list[int]:
        """A reference's tokens and up to two more: the break, which teaches where to stop."""
        example = self._examples[index]
        return list(example.tokens[example.position + 1 : example.end + 2])


@dataclass(frozen=True)
class Lessons:
    """All that `TrainedDecoder.fit` is handed."""

    train: Split
    validation: Split
    seed: int
    """The source of all the fit's randomness."""
    progress: Progress
    """`save` the state there now and then, and start from its `tensors` if it has any."""
