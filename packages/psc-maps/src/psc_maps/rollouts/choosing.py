"""Chooses the documents to resample: the first of the store, or the first that screening keeps."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from psc_core import PscError, internal, kit
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.goals import ScreeningGoal
from psc_maps.rollouts.responses import read_responses
from psc_maps.rollouts.saved import FolderContents, RolloutFolder
from psc_maps.rollouts.screening import Screening
from psc_maps.rollouts.settings import Resample
from psc_maps.rollouts.sharing import draw_all
from psc_maps.rollouts.source import ResampleSource
from psc_maps.rollouts.worker import RolloutWorker

_SCREENED_TOGETHER = 256
"""The fewest rollouts that screening draws in one go."""


class DocumentChoice(NamedTuple):
    """The ids of the documents that are chosen so far."""

    chosen: list[str]
    unscreened: list[str]
    """The documents that may yet be screened, since too few are chosen so far."""


@dataclass(frozen=True)
class DocumentChooser:
    """Chooses the documents of a stage, and reads them with their saved rollouts."""

    stage: Resample
    source: ResampleSource

    def documents(
        self, names: Collection[str], saved: FolderContents
    ) -> Iterator[ResampledDocument]:
        """Yield the named documents with their saved rollouts, in the store's order."""
        for response in read_responses(self.source.store, set(names)):
            yield ResampledDocument.of(response, saved)

    def so_far(self, saved: FolderContents) -> DocumentChoice:
        """Return the choice as far as the saved rollouts decide it."""
        candidates = self.source.documents
        if not self.stage.screen:
            return DocumentChoice(candidates[: self.stage.limit], [])
        screening = self._screened_so_far(saved)
        has_enough = len(screening.kept) == self.stage.limit
        return DocumentChoice(
            screening.kept, [] if has_enough else candidates[screening.screened :]
        )

    def choose(self, worker: RolloutWorker) -> list[str]:
        """Return the chosen documents, after any screening that this takes."""
        if not self.stage.screen:
            return self.source.documents[: self.stage.limit]
        folder = RolloutFolder(self.stage.output)
        goal = ScreeningGoal(self.stage.screen)
        # All the shards of a job must keep the same documents, so one of them screens.
        with internal.lock(folder.choices_file):
            while True:
                saved = FolderContents(folder)
                kept, unscreened = self.so_far(saved)
                if not unscreened:
                    break
                lacking = self._wanted - len(kept)
                block = unscreened[: max(lacking, _SCREENED_TOGETHER // goal.samples)]
                cost = worker.costs.of(goal, self.documents(block, saved))
                draw_all("screening", worker, goal, self.documents(block, saved), cost)
        screening = self._screened_so_far(saved)
        if not kept:
            raise PscError(f"{screening}\nChoose other prompts, or leave --screen out.")
        kit.note(str(screening))
        return kept

    def screening_of(self, reported: Collection[str], saved: FolderContents) -> Screening:
        """Return the screening up to the last reported document, or all of it if it ran out."""
        screening = self._new_screening()
        ran_out = len(reported) < self._wanted
        for document in self.documents(saved.documents, saved):
            screening.add(document)
            if len(screening.kept) == len(reported) and not ran_out:
                break
        return screening

    @property
    def _wanted(self) -> int:
        return self.stage.limit or len(self.source.documents)

    def _new_screening(self) -> Screening:
        return Screening(self.source.outcome, self.stage.screen or 0, self.stage.screen_share)

    def _screened_so_far(self, saved: FolderContents) -> Screening:
        """Judge documents in order, until enough are kept or one lacks its rollouts."""
        screening = self._new_screening()
        for document in self.documents(self.source.documents, saved):
            if not screening.add(document) or len(screening.kept) == self.stage.limit:
                break
        return screening
