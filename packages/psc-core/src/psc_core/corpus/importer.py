"""What a plugin implements to let psc read another format of prompts or transcripts."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from psc_core.base.dependencies import depends_on
from psc_core.corpus.columns import RESERVED_COLUMNS
from psc_core.corpus.labels import renamed_labels
from psc_core.io.table_reader import Row


@dataclass(frozen=True)
class Source:
    """What a user has named as a corpus or as prompts."""

    name: str
    """A file, a folder or an address, as the user spelt it."""
    prompts: bool = False
    """Whether prompts are wanted, whose responses have yet to be written."""
    column: str = "prompt"
    """The column that `--column` names for the prompts or the messages."""
    remarks: list[str] = field(default_factory=list)
    """An importer adds a sentence for what the user should know, such as what it has left out."""

    @property
    def path(self) -> Path:
        return Path(self.name)

    def files(self, *suffixes: str) -> list[Path]:
        """Return the file itself, or those at any depth in the folder, that have such an ending.

        They are sorted, and hidden ones are left out.
        """
        paths = [self.path] if self.path.is_file() else _visible_files(self.path)
        matching = [path for path in paths if path.name.lower().endswith(suffixes)]
        for path in matching:
            depends_on("path", str(path))
        return matching


class Importer:
    """Turns another format into rows with psc's columns, such as `id`, `messages` and labels.

    For a format of files, write `recognises` and `rows`. For a layout of columns, which may stand
    in any table, write `columns` and `convert`.
    """

    columns: ClassVar[Sequence[Sequence[str]]] = ()
    """The sets of columns, in lower case, of which a row in this layout has one in full."""

    def recognises(self, source: Source) -> bool:
        """Return whether the source is in this format. Every source is shown, so be quick."""
        return False

    def rows(self, source: Source) -> Iterable[Row]:
        """Yield the rows of a source that was recognised, in the same order in every run."""
        raise NotImplementedError

    def convert(self, row: Row, source: Source) -> Row:
        """Return a row with psc's columns. Every row is shown, so return any other as it is.

        A `ValueError` is reported with the row's place.
        """
        return row


def as_labels(values: Mapping[str, Any], taken: Collection[str] = ()) -> Row:
    """Return values under plain names, of which psc takes none for a column of its own.

    `Pass@1` becomes `pass_1`. A name that psc reads, or that is `taken`, becomes `label_NAME`.
    """
    plain: Row = {}
    for key, value in values.items():
        name = re.sub(r"\W+", "_", str(key).lower()).strip("_")
        while name in plain:
            name += "_"
        plain[name] = value
    renamed = renamed_labels(plain, {*RESERVED_COLUMNS, *taken})
    return {renamed.get(name, name): value for name, value in plain.items()}


def _visible_files(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)
