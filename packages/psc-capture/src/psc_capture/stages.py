"""The plans and Python functions of `psc prompts`, `generate`, `capture` and `intervene`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from psc_capture.corpus.prompts import plan_prompts
from psc_capture.corpus.responses import plan_corpus, write_corpus
from psc_capture.probes.stores import write_stores
from psc_capture.settings import Capture, Generate, Intervene, WritePrompts
from psc_capture.store.plan import StorePlan
from psc_core import internal, kit

Writing = TypeVar("Writing", WritePrompts, Generate)

# Rough sizes on disk, for a dry run.
_BYTES_PER_PROMPT = 200
_BYTES_PER_DOCUMENT = 600
_BYTES_PER_UNIT = 440
_BYTES_PER_STORED_ROW = 500


class _WritingPlan(kit.Plan[Writing, bool]):
    """The plan of a stage that writes one table, in parts."""

    def outputs(self) -> list[Path]:
        return internal.table_files(Path(self.settings.output))

    def require_own(self) -> None:
        # Reading the provenance raises for a file that psc did not write.
        internal.earlier_provenance(Path(self.settings.output))


class WritePromptsPlan(_WritingPlan[WritePrompts]):
    """The plan of `psc prompts`."""

    title = "Turn the chunks into prompts"

    def run(self) -> bool:
        return plan_prompts(self.settings).write()

    def work_left(self) -> str:
        return plan_prompts(self.settings).status()

    def estimate_bytes(self, size: internal.StudySize) -> int:
        return _BYTES_PER_PROMPT * size.documents


class GeneratePlan(_WritingPlan[Generate]):
    """The plan of `psc generate`."""

    title = "Have the model write its responses"

    def run(self) -> bool:
        return write_corpus(self.settings)

    def work_left(self) -> str:
        return plan_corpus(self.settings).status()

    def estimate_bytes(self, size: internal.StudySize) -> int:
        return _BYTES_PER_DOCUMENT * size.documents + _BYTES_PER_UNIT * size.examples


class CapturePlan(kit.Plan[Capture, bool]):
    """The plan of `psc capture`."""

    title = "Store its activations at each boundary"

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def run(self) -> bool:
        return StorePlan(self.settings).write()

    def work_left(self) -> str:
        self.check()
        return StorePlan(self.settings).status()

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        group = self.settings.group
        no_labels = ("id", "group", "system", "prompt", *self.settings.column.split(","))
        if group and group.strip().lower() not in no_labels:
            column = internal.GroupColumn(group, "The study's table")
            for number, row in enumerate(labels, 1):
                column.read(dict(row), number)
            column.values()

    def damage(self) -> str:
        manifest = Path(self.settings.output, "manifest.json")
        if not manifest.is_file():
            return ""
        try:
            json.loads(manifest.read_bytes())
        except ValueError:
            return f"{manifest} is cut short or damaged"
        return ""

    def require_own(self) -> None:
        internal.require_store_or_nothing(Path(self.settings.output))

    def estimate_bytes(self, size: internal.StudySize) -> int:
        layers = kit.parse_layers(self.settings.layers or f"0-{size.layers - 1}", size.layers)
        activations = len(internal.sites_of_layers(layers, size.layers)) * size.d_model
        return size.examples * (activations * size.bytes_per_activation + _BYTES_PER_STORED_ROW)


class IntervenePlan(kit.Plan[Intervene, list[Path]]):
    """The plan of `psc intervene`."""

    title = "Alter the activations, and store them"

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def run(self) -> list[Path]:
        return write_stores(self.settings)

    def show(self, result: list[Path]) -> None:
        print(*result, sep="\n")


write_prompts = kit.as_function(WritePrompts, "write_prompts", WritePromptsPlan)
generate = kit.as_function(Generate, "generate", GeneratePlan)
capture = kit.as_function(Capture, "capture", CapturePlan)
intervene = kit.as_function(Intervene, "intervene", IntervenePlan)
