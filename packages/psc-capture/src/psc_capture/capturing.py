"""`psc capture`: from a corpus to a store."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from psc_core.corpus import SPLITS, Document, read_corpus, split_of
from psc_core.errors import PscError
from psc_core.files import require_space
from psc_core.models import Floats, LanguageModel, ModelInfo, ModelSpec, load_model
from psc_core.parts import ALONE, Workers, run_parts
from psc_core.provenance import digest_all
from psc_core.sites import all_sites, parse_layers, sites_of_layers
from psc_core.store import Manifest
from psc_core.store_output import StoreOutput, example_rows, storage_dtype
from psc_core.tables import Row
from psc_core.terminal import note

_SHARD_DOCUMENTS, _SHARD_BYTES = 256, 2**28


def capture(
    corpus: str | Path,
    model: str | ModelSpec,
    output: str | Path,
    *,
    layers: str | None = None,
    held_out: float = 0.1,
    column: str = "prompt",
    workers: Workers = ALONE,
) -> bool:
    """Store the residual stream at every boundary of a corpus. Run it again to resume.

    `held_out` is the share of documents for test, and again for validation. Returns whether the
    store is complete, which it is unless other shards have yet to finish.
    """
    if not 0 <= held_out < 0.5:
        raise PscError("--held-out must be at least 0 and below 0.5.")
    corpus, output = Path(corpus), Path(output)
    content = digest_all(one.model_dump() for one in read_corpus(corpus, column))
    spec = ModelSpec(name=model) if isinstance(model, str) else model
    studied = load_model(spec)
    info = studied.info
    sites = all_sites(info.layers)
    if layers:
        sites = sites_of_layers(parse_layers(layers, info.layers), info.layers)

    counts = _survey(studied, read_corpus(corpus, column), held_out)
    if not counts["examples"]:
        raise PscError(f"{corpus} has no whole paragraph that fits the model. {_left_out(counts)}")
    size = counts["examples"] * len(sites) * info.d_model * storage_dtype(info).itemsize
    fitting = _SHARD_BYTES * counts["documents"] // size
    part_size = workers.part_size or max(1, min(_SHARD_DOCUMENTS, fitting))
    manifest = Manifest(
        settings={
            "model": model_settings(info),
            "corpus": content,
            "layers": layers and parse_layers(layers, info.layers),
            "held_out": held_out,
            "part_size": part_size,
        },
        model=info,
        sites=sites,
        dtype=storage_dtype(info).name,
        shards=-(-counts["documents"] // part_size),
        counts=counts,
    )
    store = StoreOutput(output, manifest)
    note(
        f"{counts['examples']:,} examples ({', '.join(f'{counts[s]:,} {s}' for s in SPLITS)}) from "
        f"{counts['documents']:,} documents, at {len(sites)} sites: {decimal(size)}. "
        + _left_out(counts)
    )
    missing = sum(not store.has(shard) for shard in range(manifest.shards))
    require_space(output, size * missing // manifest.shards)
    return run_parts(
        "capture",
        _Capture(pinned(spec, info) if workers.ray else spec, sites, held_out),
        read_corpus(corpus, column),
        total=counts["documents"],
        part_size=part_size,
        output=store,
        workers=workers,
    )


def model_settings(info: ModelInfo) -> dict[str, Any]:
    return {key: asdict(info)[key] for key in ("name", "revision", "dtype")}


def pinned(spec: ModelSpec, info: ModelInfo) -> ModelSpec:
    """The spec with its choices made, so that workers on other hardware make the same."""
    return spec if spec.remote else replace(spec, dtype=info.dtype, revision=info.revision)


def _survey(model: LanguageModel, documents: Iterator[Document], held_out: float) -> Counter[str]:
    counts: Counter[str] = Counter()
    for document in documents:
        found = model.tokenize_document(document)
        examples = len(found.boundaries)
        counts.update(documents=1, examples=examples, cut=found.cut, too_long=found.too_long)
        counts[split_of(document.id, held_out)] += examples
    return counts


def _left_out(counts: Counter[str]) -> str:
    reasons = {"cut": "cut off by the token limit", "too_long": "beyond the model's context"}
    parts = [f"{counts[key]:,} {reason}" for key, reason in reasons.items() if counts[key]]
    return f"Paragraphs left out: {', '.join(parts)}." if parts else ""


@dataclass(frozen=True)
class _Capture:
    spec: ModelSpec
    sites: list[str]
    held_out: float

    def __call__(self, documents: list[Document]) -> tuple[list[Row], Floats]:
        model = load_model(self.spec)
        found = [model.tokenize_document(document) for document in documents]
        rows = [
            row
            for document, tokenized in zip(documents, found, strict=True)
            for row in example_rows(document, tokenized, split_of(document.id, self.held_out))
        ]
        positions = [[boundary.position for boundary in one.boundaries] for one in found]
        return rows, model.streams([one.tokens for one in found], positions, self.sites)
