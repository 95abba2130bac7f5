"""`psc capture`: from a corpus to a store."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import Path

from rich.filesize import decimal

from psc_capture.backends.identity import model_content, model_settings, pinned
from psc_capture.settings import Capture
from psc_capture.store.corpus_settings import (
    read_corpus_settings,
    recorded_sampling,
    with_template_of_corpus,
)
from psc_capture.store.survey import Survey, fingerprint
from psc_core import (
    Division,
    Document,
    Example,
    ModelSpec,
    PscError,
    all_sites,
    internal,
    kit,
    load_model,
    split_of,
)

_SHARD_ROWS = 256
_SHARD_BYTES = 2**28
_SHARD_TOKENS = 2**22
"""A shard's documents are in memory together, and each turn of a conversation has its history."""


class StorePlan:
    """What a store will hold, and what of that is still to be written."""

    def __init__(self, stage: Capture) -> None:
        self.stage = stage
        earlier = internal.read_manifest(Path(stage.output))
        self.corpus = internal.Corpus(
            stage.corpus,
            stage.column,
            group=stage.group,
            stored_labels=earlier.labels if earlier else (),
        )
        content = internal.digest_all(
            document.content() for row in self._rows() for document in row
        )
        labels_and_groups = internal.digest_all(
            (document.group, document.labels) for row in self.corpus for document in row
        )
        corpus_settings = read_corpus_settings(self.corpus.path)
        self.spec = with_template_of_corpus(ModelSpec.of(stage.model), corpus_settings)
        self.info = load_model(self.spec).info
        layers = stage.layers and kit.parse_layers(stage.layers, self.info.layers)
        self.survey = self._survey(takes_fingerprints=earlier is not None)

        # Finding a model's sites needs its weights, so they are taken from the store if it exists.
        if earlier:
            model_sites, parameters = earlier.sites, earlier.parameters
        else:
            model = load_model(self.spec)
            model_sites, parameters = model.sites, model.parameters
        depth = self.info.layers
        chosen = internal.sites_of_layers(layers, depth) if layers else all_sites(depth)
        sites = [site for site in chosen if site in model_sites] or model_sites

        example_size = len(sites) * self.info.d_model * internal.storage_dtype(self.info).itemsize
        self.total_bytes = self.survey.boundaries * example_size
        part_size = self._part_size(earlier)
        resolved = {
            "model": model_settings(self.info),
            "corpus": content,
            "part_size": part_size,
            "layers": layers,
        }
        if stage.group:
            resolved["group"] = stage.group.strip().lower()
        label_schema = self.corpus.labels.schema
        manifest = internal.Manifest.of(
            stage,
            resolved,
            model_content(self.info) | {"labels_and_groups": labels_and_groups},
            model=self.info,
            sites=sites,
            shards=ceil(self.survey.rows / part_size),
            counts={**self.survey.counts, "groups": self.survey.groups},
            unread=self.survey.unread,
            labels=label_schema.names,
            parameters=parameters,
            keeps_cut_units=True,
            max_new_tokens=corpus_settings.get("max_new_tokens"),
            sampling=recorded_sampling(corpus_settings),
            context=self.survey.context,
            call_format=self.survey.call_format,
            remarks=self.corpus.cautions(self.info.name),
        )
        self.output = internal.StoreOutput(Path(stage.output), manifest, part_size, label_schema)

    def _rows(self) -> Iterator[list[Document]]:
        """Each row's documents. A conversation's turns stay together, to share a forward pass."""
        return (list(map(self.stage.prompted, row)) for row in self.corpus)

    def _survey(self, takes_fingerprints: bool) -> Survey:
        division = self.stage.division
        survey = Survey(division, self.stage.held_out, takes_fingerprints)
        model = load_model(self.spec)
        for documents in self._rows():
            survey.add_row(model, documents)
        if not survey.boundaries:
            other = "reasoning" if division.section == "answer" else "answer"
            causes = [line for line in survey.remark_lines() if survey.wanted not in line]
            raise PscError(
                f"{self.corpus.name} has no {survey.wanted} that fits the model. "
                f"{' '.join([*causes, survey.left_out])}\n"
                f"If its responses are all {other}, use --section all, or name their --markers."
            )
        return survey

    def _part_size(self, earlier: internal.Manifest | None) -> int:
        if self.stage.workers.part_size:
            return self.stage.workers.part_size
        rows_that_fit = _SHARD_BYTES * self.survey.rows // self.total_bytes
        rows_of_tokens = _SHARD_TOKENS * self.survey.rows // self.survey.tokens
        usual = max(1, min(_SHARD_ROWS, rows_that_fit, rows_of_tokens))
        return earlier.settings.get("part_size", usual) if earlier else usual

    @cached_property
    def _has_other_boundaries(self) -> bool:
        """Whether the shards that exist hold other tokens or units than today's rules give."""
        earlier = self.output.earlier
        # A store that appeared during the survey was begun by another process of this very job.
        if not earlier or not self.survey.takes_fingerprints:
            return False
        if any(
            earlier.counts.get(key, 0) != self.survey.counts[key] for key in ("examples", "cut")
        ):
            return True
        for shard in filter(self.output.has, range(earlier.shards)):
            for document_id, tokens, boundaries in self.output.boundaries(shard):
                if fingerprint(document_id, tokens, boundaries) not in self.survey.fingerprints:
                    return True
        return False

    @property
    def _outdated(self) -> str:
        """Why today's rules would give another store than the one that an earlier release began."""
        if self._has_other_boundaries:
            return "an earlier release found other boundaries in this corpus"
        if not self.output.earlier or self.output.earlier.version > 1:
            return ""
        if self.survey.groups < self.survey.rows - self.survey.empty_documents:
            return "an earlier release split it by document, so a prompt may stand in two splits"
        if self.corpus.labels.schema:
            return "an earlier release kept no labels"
        return ""

    def status(self) -> str:
        return internal.parts_left(self.output, self.survey.rows) or self._outdated

    def write(self) -> bool:
        stage, output, manifest = self.stage, self.output, self.output.manifest
        reason = self._outdated
        if self._has_other_boundaries and not output.whole:
            raise PscError(f"Cannot finish {output.path}: {reason}. Delete it to start again.")
        if reason:
            kit.note(f"Warning: {output.path} stays as it is, but {reason}. Capture it anew.")
        begun = output.earlier or manifest
        self._describe(begun)

        missing = sum(not output.has(shard) for shard in range(manifest.shards))
        internal.require_space(output.path, self.total_bytes * missing // manifest.shards)
        spec = pinned(self.spec, self.info) if stage.workers.ray else self.spec
        work = _Capture(
            spec=spec,
            sites=manifest.sites,
            division=stage.division,
            held_out=stage.held_out,
            split_by_id=output.version == 1,
            keeps_cut_units=begun.keeps_cut_units,
        )
        return internal.run_parts(
            "capture", work, self._rows(), self.survey.rows, output, stage.workers
        )

    def _describe(self, manifest: internal.Manifest) -> None:
        survey = self.survey
        counts = manifest.counts
        splits = ", ".join(f"{counts.get(split, 0):,} {split}" for split in internal.SPLITS)
        groups = "1 group" if survey.groups == 1 else f"{survey.groups:,} groups"
        kit.note(
            f"{counts['examples']:,} examples ({splits}) from {counts['documents']:,} documents "
            f"in {groups}, at {len(self.output.manifest.sites)} sites: "
            f"{decimal(self.total_bytes)}. {survey.left_out}".strip()
        )
        if counts.get("cut_units"):
            kit.note(
                f"The boundaries before {counts['cut_units']:,} cut {self.stage.division.noun}s "
                "are stored for forecasts alone."
            )
        if not counts["examples"]:
            kit.note(f"Warning: there is no {survey.wanted}, so no decoder can be scored.")
        for line in [*survey.remark_lines(), *self.corpus.remarks(), *self.output.manifest.remarks]:
            kit.note(line)
        for column, name in self.corpus.labels.renamed.items():
            kit.note(f"psc has a column `{column}` of its own, so that label is called `{name}`.")
        largest_group = max(survey.group_sizes.values())
        if counts["documents"] >= 10 and 2 * largest_group >= survey.counts["examples"] > 0:
            kit.note(
                "Warning: one group holds at least half of the examples, and a group is never "
                "split. Documents are grouped by their first prompt, or by a column `group` if "
                "there is one, or by the column that --group names."
            )


@dataclass(frozen=True)
class _Capture:
    """The work on one shard, which may be sent to a worker."""

    spec: ModelSpec
    sites: list[str]
    division: Division
    held_out: float
    split_by_id: bool
    """Whether to split by document and not by group, to finish a store of format 1."""
    keeps_cut_units: bool
    """False to finish a store that was begun without them."""

    def __call__(self, rows: list[list[Document]]) -> tuple[list[Example], kit.Floats]:
        model = load_model(self.spec)
        examples: list[Example] = []
        sequences: list[list[int]] = []
        positions: list[list[int]] = []
        for document in (document for row in rows for document in row):
            divided = internal.tokenize_response(model, document, self.division)
            split = split_of(document.id if self.split_by_id else document.group, self.held_out)
            of_document = list(internal.examples_of(document, divided, split, self.keeps_cut_units))
            examples += of_document
            sequences.append(divided.tokens)
            positions.append([example.position for example in of_document])
        return examples, model.streams(sequences, positions, self.sites)
