"""Names the rows of evaluations, so that all responses to one item share a group."""

from collections import Counter, defaultdict
from typing import Any

from psc_core.io.digests import digest


class ItemIds:
    """Gives ids such as `TASK/ITEM`, which stay distinct over several runs of a task.

    psc groups the ids that agree before a `~`. So another run of an item gets `~r2`, while
    another input under the same number, as in a shuffled data set, gets `#2`.
    """

    def __init__(self) -> None:
        self._inputs: dict[str, list[str]] = defaultdict(list)
        self._runs = Counter[str]()

    def stem(self, task: str, item: str | int, content: Any) -> str:
        """Return the part of an id that names the item, whose input is `content`."""
        name = f"{task}/{item}" if task else str(item)
        name = name.replace("~", "%7E")
        inputs = self._inputs[name]
        key = digest(content)
        if key not in inputs:
            inputs.append(key)
        number = inputs.index(key) + 1
        return name if number == 1 else f"{name}#{number}"

    def of_response(self, stem: str, number: int) -> str:
        """Return the id of one of a run's responses to an item, which are numbered from 1."""
        return self.unique(stem if number == 1 else f"{stem}~s{number}")

    def unique(self, name: str) -> str:
        """Return a name unchanged at its first use, and with the run's number at later ones."""
        self._runs[name] += 1
        return name if self._runs[name] == 1 else f"{name}~r{self._runs[name]}"
