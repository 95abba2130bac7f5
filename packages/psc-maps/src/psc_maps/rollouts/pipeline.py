"""`psc resample`: from a store to a folder of rollouts."""

from typing import Any

from psc_core import internal, kit
from psc_maps.rollouts.choosing import DocumentChooser
from psc_maps.rollouts.finishing import finish_folder
from psc_maps.rollouts.goals import CurveGoal, ScreeningGoal, is_met
from psc_maps.rollouts.sampling import CorpusSampling
from psc_maps.rollouts.saved import FolderContents, RolloutFolder
from psc_maps.rollouts.settings import Resample
from psc_maps.rollouts.sharing import draw_all
from psc_maps.rollouts.source import ResampleSource
from psc_maps.rollouts.worker import RolloutWorker


class Resampling:
    """The drawing of a stage's rollouts. It refuses a folder with rollouts of another kind."""

    def __init__(self, stage: Resample) -> None:
        self.stage = stage
        self.folder = RolloutFolder(stage.output)
        source = ResampleSource(stage)
        self.source = source
        self.chooser = DocumentChooser(stage, source)
        self.goal = CurveGoal.of(stage, source.store)
        sampling = CorpusSampling.of(source.store, stage.given_sampling, stage.max_new_tokens)
        self.sampling = sampling
        settings = source.settings | {
            "sampling": sampling.distribution,
            "assumed": sampling.assumed,
            "budget": sampling.budget,
            "max_new_tokens": sampling.limit,
            "seed": stage.seed,
            "screen": stage.screen,
            "screen_share": stage.screen_share if stage.screen else None,
            "meaning": self.goal.meaning.settings if self.goal.meaning else None,
            **self._request,
        }
        self.provenance = kit.Provenance(format="rollouts", settings=settings)
        self.folder.require_same(self.provenance)
        self.worker = RolloutWorker(stage, sampling, self.provenance)

    @property
    def _request(self) -> dict[str, Any]:
        """The settings that a later run may change, to add to the folder."""
        return {
            "samples": None if self.goal.precision else self.goal.samples,
            "precision": self.goal.precision,
            "limit": self.stage.limit,
            "split": self.stage.split,
            "perturbed_samples": self.goal.perturbed_samples,
        }

    def work_left(self) -> str:
        if self.folder.damaged_files():
            return "one of its files is cut short or damaged"
        if self._is_finished_for_request():
            return ""
        if self.goal.meaning or self.folder.parts():
            return "its rollouts are not finished"
        saved = FolderContents(self.folder)
        chosen, unscreened = self.chooser.so_far(saved)
        if unscreened or not self._are_reported(chosen, saved):
            return "it lacks some of its rollouts"
        return ""

    def run(self) -> bool:
        """Draw this process's share of what is missing. Returns whether the folder is finished."""
        self.folder.set_damaged_aside()
        if not self.work_left():
            kit.note(f"{self.folder.path} has all these rollouts already, and keeps any others.")
            with internal.lock(self.folder.futures.rollouts_file):
                self.folder.drop_joined()
            return True
        if self.goal.meaning:
            self.goal.meaning.compare([("The encoder", "is tried before the long work.")])
        self.estimate()

        chosen = self.chooser.choose(self.worker)
        index, count = self.stage.workers.shard
        share = chosen[index % count :: count]
        saved = FolderContents(self.folder)
        cost = self.worker.costs.of(self.goal, self.chooser.documents(share, saved))
        if self.stage.screen or count > 1:
            kit.note(f"This run takes {len(share):,} documents, and {cost}.")
        draw_all("rollouts", self.worker, self.goal, self.chooser.documents(share, saved), cost)

        with internal.lock(self.folder.futures.rollouts_file):
            saved = FolderContents(self.folder)
            if count > 1 and not self._are_drawn(chosen, saved):
                kit.note(f"Shard {index}/{count} is done. Other shards have yet to finish.")
                return False
            # Another process may have finished the folder meanwhile.
            if not self._is_finished_for_request():
                finish_folder(self.chooser, self.worker, self.goal.meaning, chosen, saved)
            self.folder.drop_joined()
        return True

    def estimate(self) -> None:
        """Say how many tokens the missing rollouts will take, and what that rests on."""
        for remark in (*self.source.remarks, *self.sampling.assumed):
            kit.note(f"Warning: {remark}")
        saved = FolderContents(self.folder)
        chosen, unscreened = self.chooser.so_far(saved)
        costs = self.worker.costs
        if unscreened and self.stage.screen:
            goal = ScreeningGoal(self.stage.screen)
            cost = costs.of(goal, self.chooser.documents(unscreened, saved))
            kit.note(f"Screening {len(unscreened):,} documents will take {cost}, or less.")
            # The first of those stand in for the ones that will be kept.
            chosen = [*chosen, *unscreened][: self.stage.limit]
        cost = costs.of(self.goal, self.chooser.documents(chosen, saved))
        documents = f"{len(chosen):,} document{'s' if len(chosen) > 1 else ''}"
        if unscreened:
            documents = f"up to {documents}"
        aim = f"{self.goal.samples:,} at each boundary"
        if self.goal.precision:
            aim = f"a precision of {self.goal.precision:g}"
        kit.note(f"Resampling {documents}, for {aim}, will take {cost}.")

    def _is_finished_for_request(self) -> bool:
        """Return whether the folder was last finished for just this request."""
        futures = self.folder.futures
        files = [futures.rollouts_file, futures.boundaries_file]
        if self.goal.meaning:
            files.append(futures.returns_file)
        for file in files:
            earlier = internal.earlier_provenance(file)
            if earlier is None:
                return False
            if any(earlier.settings.get(name) != value for name, value in self._request.items()):
                return False
        return True

    def _are_reported(self, chosen: list[str], saved: FolderContents) -> bool:
        if not saved.reported_documents.issuperset(chosen):
            return False
        return self.folder.futures.boundaries_file.exists() and self._are_drawn(chosen, saved)

    def _are_drawn(self, chosen: list[str], saved: FolderContents) -> bool:
        outcome = self.worker.outcome
        documents = self.chooser.documents(chosen, saved)
        return all(is_met(self.goal, document, outcome) for document in documents)
