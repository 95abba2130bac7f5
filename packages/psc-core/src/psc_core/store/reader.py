"""Reads a store: the residual stream at every boundary of a corpus."""

import copy
import os
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from psc_core.base.errors import PscError, unknown
from psc_core.base.notebook import Displayed
from psc_core.corpus.groups import SPLITS
from psc_core.io.digests import digest
from psc_core.io.tensors import gather
from psc_core.model.protocol import ModelInfo
from psc_core.model.request import Floats
from psc_core.model.sites import require_sites
from psc_core.store.example import Example
from psc_core.store.manifest import MANIFEST, Manifest
from psc_core.store.old_formats import open_shards, upgrade_manifest, with_text_and_sections
from psc_core.store.shards import COLUMNS, CUT_UNIT
from psc_core.text.division import Division

if TYPE_CHECKING:
    import pandas

_FRAME_COLUMNS = (
    *("example", "document", "group", "split", "turn", "section", "paragraph"),
    *("prompt", "previous", "reference", "repeats", "finished"),
)


def read_manifest(folder: Path) -> Manifest | None:
    file = folder / MANIFEST
    if not file.is_file():
        return None
    return upgrade_manifest(Manifest.parse(file.read_bytes(), file), folder)


class Store(Displayed):
    """A finished store. Opening one reads only its manifest."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        manifest = read_manifest(self.path)
        if manifest is None:
            fault = f"has no {MANIFEST}" if self.path.exists() else "does not exist"
            raise PscError(f"{self.path} {fault}. A store is the folder that `psc capture` writes.")
        self.manifest = manifest
        self._tensors = self.path / manifest.tensors
        self._tables = open_shards(self.path, manifest)
        self._documents: frozenset[str] | None = None
        """The documents that this view is limited to, if it is."""
        self._require_all_shards()

    def _require_all_shards(self) -> None:
        present = set(os.listdir(self.path))
        expected = {self._tables.examples_file(shard).name for shard in self.shards}
        missing = expected - present
        if missing:
            raise PscError(
                f"{self.path} lacks {len(missing)} of its {len(expected)} shards. "
                "Run the command that made it again, to finish it."
            )

    def with_cut_units(self) -> Self:
        """The same store, with the boundary before each unit that a token limit cut short.

        Such an example is the last of its document, and has `cut_unit` set. Its reference is only
        the start of a unit, so no guess may be scored against it.
        """
        view = copy.copy(self)
        view._tables = open_shards(self.path, self.manifest, with_cut_units=True)
        return view

    def limited_to(self, documents: Collection[str]) -> Self:
        """The same store with only these documents' examples. It has caches of its own."""
        view = copy.copy(self)
        view._documents = frozenset(documents)
        return view

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def model(self) -> ModelInfo:
        return self.manifest.model

    @property
    def sites(self) -> list[str]:
        return self.manifest.sites

    @property
    def shards(self) -> range:
        return range(self.manifest.shards)

    @property
    def id(self) -> str:
        """A hash of all that decided the store's content."""
        if self._documents is None:
            return digest(self.manifest.settings)
        return digest(self.manifest.settings, sorted(self._documents))

    @property
    def base(self) -> "Store | None":
        """The store whose activations this one pairs with other references, if it does."""
        return None if self.manifest.tensors == "." else Store(self._tensors)

    @property
    def is_of_probe(self) -> bool:
        """Whether a probe wrote it, so that its examples are not the boundaries of a corpus."""
        return bool(self.manifest.settings.get("probe"))

    @property
    def origin(self) -> str:
        """The id of the store that the activations were captured into."""
        return self.manifest.settings.get("store", digest(self.manifest.settings))

    @property
    def held_out(self) -> float | None:
        """The share of test documents, and again of validation, if they were split by a hash."""
        return self.manifest.settings.get("held_out")

    @property
    def division(self) -> Division:
        """The unit and the section that the examples are of."""
        settings = self.manifest.settings
        return Division(**{key: settings[key] for key in vars(Division()) if key in settings})

    @cached_property
    def labels(self) -> pa.Schema:
        """The names and types of the user's own columns."""
        return self._tables.label_schema()

    def facts(self) -> dict[str, str]:
        table = self.rows(["document", "group", "split"])
        sizes = Counter(table["split"].to_pylist())
        by_split = ", ".join(f"{sizes[split]:,} {split}" for split in SPLITS)
        documents = len(table["document"].unique())
        groups = len(table["group"].unique())
        site_range = f"from {self.sites[0]} to {self.sites[-1]}"
        return {
            "folder": str(self.path),
            "model": f"{self.model.name}, in {self.model.dtype}",
            "unit": f"{self.division.unit}, in the section {self.division.section}",
            "examples": f"{len(table):,}: {by_split}",
            "documents": f"{documents:,}, in {groups:,} groups",
            "sites": f"{len(self.sites)} of width {self.model.d_model:,}, {site_range}",
            "labels": ", ".join(self.manifest.labels) or "none",
        }

    def frame(
        self, columns: Sequence[str] | None = None, *, split: str = "all"
    ) -> "pandas.DataFrame":
        """A row for each example, with its text, its place and your labels."""
        if columns is None:
            probe_columns = ["x"] if self.is_of_probe else []
            columns = [*_FRAME_COLUMNS, *probe_columns, *self.manifest.labels]
        return self.rows(columns, split=split).to_pandas()

    def activations(
        self,
        sites: int | str | Sequence[int | str] | None = None,
        *,
        examples: "pandas.DataFrame | Sequence[str] | None" = None,
        split: str = "all",
    ) -> Floats:
        """`[examples, d_model]` at one site, or `[examples, sites, d_model]` at several or all.

        A number stands for the stream after that layer, and -1 for the last. The rows are in the
        order of `frame(split=split)`, or of `examples`: some rows of a frame, or their ids.
        """
        table = self.rows(["example", "x", "shard", "row"], split=split)
        if examples is not None:
            table = table.take(pa.array(self._indices_of(examples, table), pa.int64()))
        if isinstance(sites, str | int | np.integer):
            return self.read(table["shard"], table["row"], [self._site_name(sites)])[:, 0]
        names = None if sites is None else [self._site_name(site) for site in sites]
        return self.read(table["shard"], table["row"], names)

    def _site_name(self, site: int | str) -> str:
        if isinstance(site, str):
            return site
        layers = self.model.layers
        if not -layers <= site < layers:
            raise PscError(f"There is no layer {site}: {self.model.name} has 0 to {layers - 1}.")
        return f"mlp.{site % layers}"

    def _indices_of(
        self, examples: "pandas.DataFrame | Sequence[str]", table: pa.Table
    ) -> list[int]:
        """The rows of `table` that hold the examples which a user names."""
        import pandas

        if not isinstance(examples, pandas.DataFrame):
            ids = [examples] if isinstance(examples, str) else list(examples)
            examples = pandas.DataFrame({"example": ids}, dtype=str)
        # In a probe's store an id comes once at each `x`.
        ids_repeat = len(table["example"].unique()) < len(table)
        keys = ["example", "x"] if ids_repeat else ["example"]
        missing_keys = set(keys) - set(examples.columns)
        if missing_keys:
            raise PscError(
                f"To name examples of {self.path}, give a frame with `{min(missing_keys)}`."
            )
        stored = pandas.MultiIndex.from_frame(table.select(keys).to_pandas())
        indices = stored.get_indexer(pandas.MultiIndex.from_frame(examples[keys]))
        absent = examples["example"][indices < 0].tolist()
        if absent:
            raise PscError(f"{self.path} has no example {absent[0]!r}, or has it in another split.")
        return indices.tolist()

    def rows(
        self,
        columns: Sequence[str] | None = None,
        *,
        split: str = "all",
        shards: Sequence[int] | None = None,
    ) -> pa.Table:
        """The examples. The columns `shard` and `row` say where `read` finds their activations.

        Each row gets its own copy of `tokens`, so name the `columns` if documents are long.
        """
        if split not in (*SPLITS, "all"):
            raise unknown("split", split, (*SPLITS, "all"))
        known = [*COLUMNS.names, *self.manifest.labels]
        names = known if columns is None else list(columns)
        for name in names:
            if name not in known and name != CUT_UNIT:
                raise unknown("column", name, known)
        if shards is None:
            shards = self.shards
        return pa.concat_tables(self._rows_of_shard(shard, names, split) for shard in shards)

    def _rows_of_shard(self, shard: int, names: list[str], split: str) -> pa.Table:
        if self._documents is None:
            return self._tables.columns(shard, names, split).select(names)
        table = self._tables.columns(shard, {*names, "document"}, split)
        is_kept = pc.is_in(table["document"], pa.array(self._documents, pa.string()))
        return table.filter(is_kept).select(names)

    def examples(self, shard: int, rows: Collection[int] | None = None) -> list[Example]:
        """A shard's examples, or those with one of the `rows`, in the store's order.

        The examples of a document share its tokens and its text, so long documents cost little.
        """
        markers = self.division.markers
        examples = []
        for document in self._tables.documents(shard, rows):
            if self._documents is None or document[0].document in self._documents:
                examples += with_text_and_sections(document, markers)
        if rows is None:
            return examples
        return [example for example in examples if example.row in rows]

    def prompt_keys(self) -> dict[str, str]:
        """By document, a hash of its prompt. It is empty for the later turns of a conversation."""
        return self._tables.prompt_keys()

    def training_prompts(self) -> frozenset[str]:
        """The `prompt_keys` of the training split."""
        keys = self.prompt_keys()
        documents = self.rows(["document"], split="train")["document"].to_pylist()
        return frozenset(keys[document] for document in documents if keys[document])

    def read(
        self, shards: ArrayLike, rows: ArrayLike, sites: Sequence[str] | None = None
    ) -> Floats:
        """`[examples, sites, d_model]` in float32. Only those rows of those sites are read."""
        sites = self.sites if sites is None else sites
        require_sites(sites, self.sites, "Reading")
        return gather(self._tensors, shards, rows, sites, self.model.d_model)

    def activations_of(
        self, examples: Sequence[Example], sites: Sequence[str] | None = None
    ) -> Floats:
        """`[examples, sites, d_model]` for some of this store's examples."""
        shards = [example.shard for example in examples]
        rows = [example.row for example in examples]
        return self.read(shards, rows, sites)
