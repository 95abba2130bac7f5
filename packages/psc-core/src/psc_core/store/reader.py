"""Reads a store: the residual stream at every boundary of a corpus."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike
from pydantic import Field

from psc_core.base.errors import PscError, unknown
from psc_core.base.notebook import Displayed
from psc_core.corpus.groups import SPLITS, find_groups, prompt_key
from psc_core.io.provenance import Provenance, digest
from psc_core.io.table_reader import Row
from psc_core.io.table_writer import reading_parquet
from psc_core.io.tensors import gather, shard_file
from psc_core.model.protocol import Floats, ModelInfo
from psc_core.model.sites import require_sites
from psc_core.store import shards as layout
from psc_core.text.division import Division

if TYPE_CHECKING:
    import pandas

MANIFEST = "manifest.json"
_IN_FRAME = (
    *("example", "document", "group", "split", "turn", "section", "paragraph"),
    *("prompt", "previous", "reference", "repeats", "finished"),
)


def storage_dtype(model: ModelInfo) -> np.dtype:
    """The model's own precision, except float16, whose range a residual stream can pass."""
    return np.dtype("bfloat16" if model.dtype == "bfloat16" else "float32")


class Manifest(Provenance):
    format: str = "store"
    model: ModelInfo
    sites: list[str]
    dtype: str = Field(default_factory=lambda given: storage_dtype(given["model"]).name)
    shards: int
    counts: dict[str, int] = {}
    tensors: str = "."
    """The folder of the safetensors files, from this one. Another store's, if it shares them."""
    labels: list[str] = []
    """The user's own columns."""
    parameters: int | None = None
    """The size of the model, if its backend tells."""
    random_control: bool = False
    """Whether a probe pushed these activations in random directions, as its control."""


def read_manifest(folder: Path) -> Manifest | None:
    file = folder / MANIFEST
    if not file.is_file():
        return None
    manifest = Manifest.parse(file.read_bytes(), file)
    if "random_control" not in manifest.model_fields_set and manifest.settings.get("probe"):
        # Earlier releases marked a probe's control only by the name of its folder.
        manifest.random_control = folder.name == "activations-random"
    return manifest


class Store(Displayed):
    """A finished store. Opening one reads only its manifest."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not (manifest := read_manifest(self.path)):
            fault = f"has no {MANIFEST}" if self.path.exists() else "does not exist"
            raise PscError(f"{self.path} {fault}. A store is the folder that `psc capture` writes.")
        self.manifest = manifest
        self._tensors = self.path / self.manifest.tensors
        held = set(os.listdir(self.path))
        missing = sum(shard_file(self.path, s, "parquet").name not in held for s in self.shards)
        if missing:
            raise PscError(
                f"{self.path} lacks {missing} of its {len(self.shards)} shards. "
                "Run the command that made it again, to finish it."
            )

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
        return digest(self.manifest.settings)

    @property
    def base(self) -> "Store | None":
        """The store whose activations this one pairs with other references, if it does."""
        return None if self.manifest.tensors == "." else Store(self._tensors)

    @property
    def origin(self) -> str:
        """The id of the store that the activations were captured into."""
        return self.manifest.settings.get("store", self.id)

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
        if not self.manifest.labels:
            return pa.schema([])
        with reading_parquet(layout.documents_file(self.path, 0)) as file:
            return pa.schema(map(file.schema_arrow.field, self.manifest.labels))

    def facts(self) -> dict[str, str]:
        rows, model = self.rows(["document", "group", "split"]), self.model
        splits = Counter(rows["split"].to_pylist())
        return {
            "folder": str(self.path),
            "model": f"{model.name}, in {model.dtype}",
            "unit": f"{self.division.unit}, in the section {self.division.section}",
            "examples": f"{len(rows):,}: " + ", ".join(f"{splits[s]:,} {s}" for s in SPLITS),
            "documents": "{:,}, in {:,} groups".format(*(len(c.unique()) for c in rows.columns)),
            "sites": f"{len(self.sites)} of width {model.d_model:,}, from {self.sites[0]} to "
            f"{self.sites[-1]}",
            "labels": ", ".join(self.manifest.labels) or "none",
        }

    def frame(
        self, columns: Sequence[str] | None = None, *, split: str = "all"
    ) -> "pandas.DataFrame":
        """A row for each example, with its text, its place and your labels."""
        usual = [*_IN_FRAME, *["x"] * ("probe" in self.manifest.settings), *self.manifest.labels]
        return self.rows(usual if columns is None else columns, split=split).to_pandas()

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
        rows = self.rows(["example", "x", "shard", "row"], split=split)
        if examples is not None:
            rows = rows.take(pa.array(self._find(rows, examples), pa.int64()))
        if isinstance(sites, str | int | np.integer):
            return self.read(rows["shard"], rows["row"], [self._site(sites)])[:, 0]
        names = None if sites is None else list(map(self._site, sites))
        return self.read(rows["shard"], rows["row"], names)

    def _site(self, site: int | str) -> str:
        if isinstance(site, str):
            return site
        if not -(layers := self.model.layers) <= site < layers:
            raise PscError(f"There is no layer {site}: {self.model.name} has 0 to {layers - 1}.")
        return f"mlp.{site % layers}"

    def _find(self, rows: pa.Table, examples: "pandas.DataFrame | Sequence[str]") -> list[int]:
        """In a probe's store an id comes once at each `x`."""
        import pandas

        if not isinstance(examples, pandas.DataFrame):
            ids = [examples] if isinstance(examples, str) else list(examples)
            examples = pandas.DataFrame({"example": ids}, dtype=str)
        keys = ["example", *["x"] * (len(rows["example"].unique()) < len(rows))]
        if missing := set(keys) - set(examples.columns):
            raise PscError(f"To name examples of {self.path}, give a frame with `{min(missing)}`.")
        held = pandas.MultiIndex.from_frame(rows.select(keys).to_pandas())
        found = held.get_indexer(pandas.MultiIndex.from_frame(examples[keys]))
        for name in examples["example"][found < 0]:
            raise PscError(f"{self.path} has no example {name!r}, or has it in another split.")
        return found.tolist()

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
        known = [*layout.FORMAT_1.names, *layout.PLACE_IN_CORPUS.names, *self.manifest.labels]
        wanted = known if columns is None else list(columns)
        for name in set(wanted) - set(known):
            raise unknown("column", name, known)
        read = self._columns if self.manifest.version > 1 else self._columns_of_format_1
        chosen = self.shards if shards is None else shards
        return pa.concat_tables(read(shard, wanted, split).select(wanted) for shard in chosen)

    def _columns(self, shard: int, wanted: list[str], split: str) -> pa.Table:
        own = {"split", "source", *(set(wanted) & set(layout.EXAMPLES.names))}
        derived = {"reference", "prompt"} if "previous" in own else set()
        file = shard_file(self.path, shard, "parquet")
        table = layout.read_columns(file, sorted(own | derived - {"prompt"}))
        others = sorted({*wanted, *derived} - set(table.column_names))
        if not others:
            return _of_split(table, split)
        documents = layout.read_columns(layout.documents_file(self.path, shard), others)
        if derived:
            rows = table.select(["previous", "reference", "source"]).to_pylist()
            layout.fill_previous(rows, documents["prompt"].to_pylist())
            filled = pa.array([row["previous"] for row in rows], pa.string())
            table = table.drop_columns("previous").append_column("previous", filled)
        table = _of_split(table, split)
        for name in set(others) & set(wanted):
            table = table.append_column(name, documents[name].take(table["source"]))
        return table

    def _columns_of_format_1(self, shard: int, wanted: list[str], split: str) -> pa.Table:
        held = {"split", "document", *(set(wanted) & set(layout.FORMAT_1.names))}
        file = shard_file(self.path, shard, "parquet")
        table = _of_split(layout.read_columns(file, sorted(held)), split)
        for field in (field for field in layout.PLACE_IN_CORPUS if field.name in wanted):
            values = [self._placed(one)[field.name] for one in table["document"].to_pylist()]
            table = table.append_column(field, pa.array(values, field.type))
        return table

    def _placed(self, document: str) -> Row:
        return {"section": "answer", "turn": 0, "group": self._groups_of_format_1[document]}

    @cached_property
    def _groups_of_format_1(self) -> dict[str, str]:
        keys = self.prompt_keys()
        return dict(zip(keys, find_groups(keys.items()), strict=True))

    def prompt_keys(self) -> dict[str, str]:
        """By document, a hash of its prompt. Later turns have none: anyone may say "Go on"."""
        keys: dict[str, str] = {}
        for shard in self.shards:
            if self.manifest.version == 1:
                table = self.rows(["document", "prompt"], shards=[shard])
                table = table.group_by(table.column_names, use_threads=False).aggregate([])
            else:
                file = layout.documents_file(self.path, shard)
                table = layout.read_columns(file, ["document", "prompt"])
            keys |= {row["document"]: prompt_key(row["prompt"]) for row in table.to_pylist()}
        if self.manifest.version > 1:
            turns = self.rows(["document", "turn"]).filter(pc.field("turn") > 0)
            keys |= dict.fromkeys(turns["document"].to_pylist(), "")
        return keys

    def training_prompts(self) -> frozenset[str]:
        """The `prompt_keys` of the training split."""
        keys, trained = self.prompt_keys(), self.rows(["document"], split="train")["document"]
        return frozenset(keys[document] for document in trained.to_pylist()) - {""}

    def examples(self, shard: int, rows: Collection[int] | None = None) -> list[Row]:
        """A shard's rows, or some by their `row`, as dictionaries with every column.

        Unlike `rows`, those of a document share its `tokens`, its `labels` and its `text`, of which
        the model had `seen` so many characters. `sections` says where the response's reasoning and
        answer lie in that text.
        """
        file = shard_file(self.path, shard, "parquet")
        if self.manifest.version == 1:
            examples, held = layout.documents_of_format_1(file)
            examples = [row | self._placed(row["document"]) for row in examples]
            documents = dict(enumerate(held))
        else:
            examples = layout.read_columns(file, layout.EXAMPLES.names).to_pylist()
            table = layout.read_documents(self.path, shard, self.manifest.labels)
            layout.fill_previous(examples, table["prompt"].to_pylist())
            needed = sorted(
                {row["source"] for row in examples if rows is None or row["row"] in rows}
            )
            chosen = table.take(pa.array(needed, pa.int32())).to_pylist()
            documents = dict(zip(needed, chosen, strict=True))
        whole = layout.joined(examples, documents, self.manifest.labels, self.division.markers)
        return [row for row in whole if rows is None or row["row"] in rows]

    def read(
        self, shards: ArrayLike, rows: ArrayLike, sites: Sequence[str] | None = None
    ) -> Floats:
        """`[examples, sites, d_model]` in float32. Only those rows of those sites are read."""
        sites = self.sites if sites is None else sites
        require_sites(sites, self.sites, "Reading")
        return gather(self._tensors, shards, rows, sites, self.model.d_model)


def _of_split(table: pa.Table, split: str) -> pa.Table:
    return table if split == "all" else table.filter(pc.field("split") == split)
