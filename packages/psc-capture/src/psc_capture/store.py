"""`psc capture`: from a corpus to a store."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from psc_capture.model.identity import model_settings, pinned
from psc_capture.stages import Capture
from psc_core import (
    Document,
    LanguageModel,
    ModelSpec,
    PscError,
    all_sites,
    kit,
    load_model,
    read_corpus,
    split_of,
)

_SHARD_DOCUMENTS, _SHARD_BYTES = 256, 2**28


def write_store(stage: Capture) -> bool:
    corpus, output, column = Path(stage.corpus), Path(stage.output), stage.column
    layers, held_out, workers = stage.layers, stage.held_out, stage.workers
    content = kit.digest_all(one.model_dump() for one in read_corpus(corpus, column))
    spec = ModelSpec.of(stage.model)
    studied = load_model(spec)
    info = studied.info
    sites = all_sites(info.layers)
    if layers:
        sites = kit.sites_of_layers(kit.parse_layers(layers, info.layers), info.layers)

    counts = _survey(studied, read_corpus(corpus, column), held_out)
    if not counts["examples"]:
        raise PscError(f"{corpus} has no whole paragraph that fits the model. {_left_out(counts)}")
    size = counts["examples"] * len(sites) * info.d_model * kit.storage_dtype(info).itemsize
    fitting = _SHARD_BYTES * counts["documents"] // size
    part_size = workers.part_size or max(1, min(_SHARD_DOCUMENTS, fitting))
    resolved = {"model": model_settings(info), "corpus": content, "part_size": part_size}
    manifest = kit.Manifest.of(
        stage,
        resolved | {"layers": layers and kit.parse_layers(layers, info.layers)},
        model=info,
        sites=sites,
        shards=-(-counts["documents"] // part_size),
        counts=counts,
    )
    store = kit.StoreOutput(output, manifest, part_size)
    splits = ", ".join(f"{counts[split]:,} {split}" for split in kit.SPLITS)
    kit.note(
        f"{counts['examples']:,} examples ({splits}) from {counts['documents']:,} documents, "
        f"at {len(sites)} sites: {decimal(size)}. {_left_out(counts)}"
    )
    missing = sum(not store.has(shard) for shard in range(manifest.shards))
    kit.require_space(output, size * missing // manifest.shards)
    work = _Capture(pinned(spec, info) if workers.ray else spec, sites, held_out)
    documents = read_corpus(corpus, column)
    return kit.run_parts("capture", work, documents, counts["documents"], store, workers)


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

    def __call__(self, documents: list[Document]) -> tuple[list[kit.Row], kit.Floats]:
        model = load_model(self.spec)
        found = [model.tokenize_document(document) for document in documents]
        rows = [
            row
            for document, tokenized in zip(documents, found, strict=True)
            for row in kit.example_rows(document, tokenized, split_of(document.id, self.held_out))
        ]
        positions = [[boundary.position for boundary in one.boundaries] for one in found]
        return rows, model.streams([one.tokens for one in found], positions, self.sites)
