"""`psc resample`: from a store to a folder of rollouts."""

from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from psc_core import PscError, internal, kit
from psc_maps.rollouts import tables
from psc_maps.rollouts.document import Resampled
from psc_maps.rollouts.goals import CurveGoal, ScreeningGoal, is_met
from psc_maps.rollouts.responses import CorpusSampling, read_responses
from psc_maps.rollouts.returns import returns_of
from psc_maps.rollouts.saved import PERTURBED, REPLACEMENT, Folder, Saved
from psc_maps.rollouts.screening import Screening
from psc_maps.rollouts.settings import Resample
from psc_maps.rollouts.sharing import draw_all
from psc_maps.rollouts.source import Source
from psc_maps.rollouts.worker import Worker

_SCREENED_TOGETHER = 256
"""The fewest rollouts that screening draws in one go."""


class Resampling:
    """The drawing of a stage's rollouts. It refuses a folder with rollouts of another kind."""

    def __init__(self, stage: Resample) -> None:
        self.stage = stage
        self.folder = Folder(stage.output)
        self.source = source = Source(stage)
        self.goal = CurveGoal.of(stage, source.store)
        self.sampling = sampling = CorpusSampling.of(stage, source.store)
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
        self.worker = Worker(stage, sampling, self.provenance)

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
        if any(map(internal.is_damaged_parquet, self.folder.files())):
            return "one of its files is cut short or damaged"
        if self._was_asked_before():
            return ""
        if self.goal.meaning or self.folder.parts():
            return "its rollouts are not finished"
        saved = Saved(self.folder)
        chosen, unscreened = self._choose(saved)
        if unscreened or not self._are_reported(chosen, saved):
            return "it lacks some of its rollouts"
        return ""

    def run(self) -> bool:
        """Draw this process's share of what is missing. Returns whether the folder is finished."""
        self.folder.set_damaged_aside()
        if self._was_asked_before():
            kit.note(f"{self.folder.path} has all these rollouts.")
            with internal.lock(self.folder.futures.rollouts_file):
                self.folder.drop_joined()
            return True
        for remark in (*self.source.remarks, *self.sampling.assumed):
            kit.note(f"Warning: {remark}")
        if self.goal.meaning:
            self.goal.meaning.compare([("The encoder", "is tried before the long work.")])
        self.estimate()

        chosen = self._screen() if self.stage.screen else self._choose(Saved(self.folder))[0]
        index, count = self.stage.workers.shard
        share = set(chosen[index % count :: count])
        saved = Saved(self.folder)
        cost = self.worker.costs.of(self.goal, self._documents(share, saved))
        if self.stage.screen:
            kit.note(f"The kept documents will take {cost}.")
        draw_all("rollouts", self.worker, self.goal, self._documents(share, saved), cost)
        with internal.lock(self.folder.futures.rollouts_file):
            return self._finish(chosen)

    def estimate(self) -> None:
        """Say how many tokens the missing rollouts will take."""
        saved = Saved(self.folder)
        chosen, unscreened = self._choose(saved)
        if unscreened and self.stage.screen:
            goal = ScreeningGoal(self.stage.screen)
            cost = self.worker.costs.of(goal, self._documents(unscreened, saved))
            kit.note(f"Screening {len(unscreened):,} documents will take {cost}, or less.")
            # The first of those stand in for the ones that will be kept.
            chosen = [*chosen, *unscreened][: self.stage.limit]
        documents = self._documents(chosen, saved)
        cost = self.worker.costs.of(self.goal, documents)
        most = "At most " if unscreened else ""
        how = f"{self.goal.samples:,} a boundary"
        if self.goal.precision:
            how = f"as many as a precision of {self.goal.precision:g} needs"
        kit.note(f"{most}{len(chosen):,} documents will take {cost}, {how}.")

    def _documents(self, names: Collection[str], saved: Saved) -> Iterator[Resampled]:
        for response in read_responses(self.source.store, set(names)):
            yield Resampled.of(response, saved)

    def _was_asked_before(self) -> bool:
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

    def _are_reported(self, chosen: list[str], saved: Saved) -> bool:
        if not saved.reported_documents.issuperset(chosen):
            return False
        return self.folder.futures.boundaries_file.exists() and self._are_drawn(chosen, saved)

    def _are_drawn(self, chosen: list[str], saved: Saved) -> bool:
        outcome = self.worker.outcome
        documents = self._documents(chosen, saved)
        return all(is_met(self.goal, document, outcome) for document in documents)

    # Screening

    def _choose(self, saved: Saved) -> tuple[list[str], list[str]]:
        """Return the documents that are chosen so far, and those that may yet be screened."""
        candidates = self.source.documents
        if not self.stage.screen:
            return candidates[: self.stage.limit], []
        screening = self._screening(candidates, saved, self.stage.limit)
        has_enough = len(screening.kept) == self.stage.limit
        return screening.kept, [] if has_enough else candidates[screening.screened :]

    def _screening(self, candidates: list[str], saved: Saved, limit: int | None) -> Screening:
        """Judge documents in order, until `limit` are kept or one has not been screened."""
        screening = Screening(self.worker.outcome, self.stage.screen or 0, self.stage.screen_share)
        for document in self._documents(candidates, saved):
            if not screening.add(document) or len(screening.kept) == limit:
                break
        return screening

    def _screen(self) -> list[str]:
        """Screen until enough documents are kept, and return those."""
        goal = ScreeningGoal(self.stage.screen or 0)
        # All the shards of a job must keep the same documents, so one of them screens.
        with internal.lock(self.folder.choices_file):
            while True:
                saved = Saved(self.folder)
                kept, unscreened = self._choose(saved)
                if not unscreened:
                    break
                lacking = (self.stage.limit or len(self.source.documents)) - len(kept)
                block = unscreened[: max(lacking, _SCREENED_TOGETHER // goal.samples)]
                cost = self.worker.costs.of(goal, self._documents(block, saved))
                draw_all("screening", self.worker, goal, self._documents(block, saved), cost)
        screening = self._screening(self.source.documents, saved, self.stage.limit)
        if not kept:
            raise PscError(f"{screening}\nChoose other prompts, or leave --screen out.")
        kit.note(str(screening))
        return kept

    # Finishing

    def _finish(self, chosen: list[str]) -> bool:
        saved = Saved(self.folder)
        index, count = self.stage.workers.shard
        if count > 1 and not self._are_drawn(chosen, saved):
            kit.note(f"Shard {index}/{count} is done. Other shards have yet to finish.")
            return False
        is_unchanged = not self.folder.parts() and not self.goal.meaning
        if self._was_asked_before() or (is_unchanged and self._are_reported(chosen, saved)):
            return True

        reported = saved.reported_documents | set(chosen)
        joined = tables.Tables.of(self.source.store)
        returns = []
        perturbable = 0
        perturbed = 0
        outcome = self.worker.outcome
        for document in self._documents(saved.documents, saved):
            joined.add_choices(document)
            if document.response.id not in reported:
                continue
            tables.merge_spellings(document, outcome)
            joined.add_reported(document, outcome)
            perturbable += _boundaries_with(REPLACEMENT, document)
            perturbed += _boundaries_with(PERTURBED, document)
            if self.goal.meaning:
                rows = returns_of(document, outcome, self.worker.units, self.goal.meaning)
                returns.append(pa.Table.from_pylist(rows, internal.RETURNS_SCHEMA))

        provenance = self._final_provenance(saved, reported, perturbable, perturbed)
        returns_file = self.folder.futures.returns_file
        if self.goal.meaning:
            tables.write(returns_file, returns, internal.RETURNS_SCHEMA, provenance)
            kit.note(_perturbing_remark(perturbable, perturbed))
        elif not perturbed:
            returns_file.unlink(missing_ok=True)
        joined.write(self.folder, provenance)
        self.folder.drop_joined()
        return True

    def _final_provenance(
        self, saved: Saved, reported: set[str], perturbable: int, perturbed: int
    ) -> kit.Provenance:
        """Return the stage's provenance, with what its parts and earlier runs have observed."""
        settings = dict(self.provenance.settings) | {"dtype": None, "meaning": None}
        on_outcomes = list(self.worker.outcome.remarks())
        for earlier in self.folder.provenances():
            for name in ("dtype", "meaning"):
                settings[name] = settings[name] or earlier.settings.get(name)
            on_outcomes += earlier.settings.get("remarks_on_outcomes", [])
        remarks = [*self.source.remarks, *self.sampling.assumed]
        if self.stage.screen:
            screening = self._screening_of(reported, saved)
            settings["screening"] = screening.record()
        if perturbable:
            settings["perturbing"] = {"boundaries": perturbable, "perturbed": perturbed}
        if perturbed < perturbable:
            remarks.append(_perturbing_remark(perturbable, perturbed))
        settings["remarks_on_outcomes"] = list(dict.fromkeys(on_outcomes))
        settings["remarks"] = remarks + settings["remarks_on_outcomes"]
        return kit.Provenance(format="rollouts", settings=settings)

    def _screening_of(self, reported: set[str], saved: Saved) -> Screening:
        """Return the screening that kept the reported documents, without any that went further."""
        screening = Screening(self.worker.outcome, self.stage.screen or 0, self.stage.screen_share)
        ran_out = len(reported) < (self.stage.limit or len(self.source.documents))
        for document in self._documents(saved.documents, saved):
            screening.add(document)
            if len(screening.kept) == len(reported) and not ran_out:
                break
        return screening


def _boundaries_with(condition: str, document: Resampled) -> int:
    return len({key.example for key in document.rollouts if key.condition == condition})


def _perturbing_remark(perturbable: int, perturbed: int) -> str:
    return (
        f"{perturbed:,} of {perturbable:,} boundaries were perturbed. At the others, the model "
        "wrote no whole unit that was unlike the true one."
    )
