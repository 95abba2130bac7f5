"""The plan and the Python function of `psc resample`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from psc_core import Futures, internal, kit
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.goals import check_outcome
from psc_maps.rollouts.importing import RolloutImport
from psc_maps.rollouts.pipeline import Resampling
from psc_maps.rollouts.saved import RolloutFolder
from psc_maps.rollouts.settings import Resample


class ResamplePlan(kit.Plan[Resample, Futures]):
    """The plan of `psc resample`, which writes rollouts and their boundaries into a folder.

    The folder's database and report are a follow-up, which psc-eval registers.
    """

    title = "Resample where the responses could have gone"
    _is_finished = False
    """Whether `run` has left the folder finished, as neither a dry run nor an early shard does."""

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def result_tables(self) -> list[Path]:
        return Futures(self.settings.output).tables()

    def check(self) -> None:
        self.settings.check()
        if not self._has_no_store:
            check_outcome(self.settings, NamedOutcome(self.settings.outcome))

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        NamedOutcome(self.settings.outcome).check_label(list(labels))

    def execute(self) -> Futures:
        """Do the follow-ups only if there are finished tables for them."""
        self.check()
        futures = self.run()
        if self._is_finished:
            for follow_up in self.follow_ups:
                follow_up.execute()
        return futures

    def run(self) -> Futures:
        if self.settings.dry_run:
            Resampling(self.settings).estimate()
        else:
            self._is_finished = self._job().run()
        return Futures(self.settings.output)

    def present(self, result: Futures) -> None:
        if self._is_finished:
            super().present(result)

    def show(self, result: Futures) -> None:
        if not self.follow_ups:
            print(self.settings.output)
            kit.note(str(internal.not_installed("The rollouts' report", "psc-eval")))

    def work_left(self) -> str:
        return self._job().work_left()

    def require_own(self) -> None:
        RolloutFolder(self.settings.output).require_own()

    @property
    def _has_no_store(self) -> bool:
        """Whether a table of outcomes stands in the store's place."""
        return Path(self.settings.store).is_file()

    def _job(self) -> RolloutImport | Resampling:
        if self.settings.rollouts or self._has_no_store:
            return RolloutImport(self.settings)
        return Resampling(self.settings)


def _plan_with_follow_ups(settings: Resample) -> kit.Plan[Resample, Futures]:
    return internal.plan_stage("resample", settings)


resample = kit.as_function(Resample, "resample", _plan_with_follow_ups)
