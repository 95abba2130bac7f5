"""The plan and the Python function of `psc forecast`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from psc_core import Forecast, internal, kit
from psc_maps.forecasts.pipeline import forecast_status, require_own_folder, write_forecast
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.target import check_labels
from psc_maps.forecasts.within import check_within
from psc_maps.outcomes.named import find_outcome


class ForecastPlan(kit.Plan[FitForecast, Forecast]):
    """The plan of `psc forecast`, which writes a forecast and its tables into a folder.

    The folder's database and report are a follow-up, which psc-eval registers.
    """

    title = "Make {count} forecast{s}"

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def result_tables(self) -> list[Path]:
        tables = [table for table in self.settings.tables() if table.exists()]
        if self.settings.futures:
            tables += self.settings.futures_folder.tables()
        return tables

    def check(self) -> None:
        self.settings.check()
        self.settings.recipes()
        if self.settings.target:
            find_outcome(self.settings.target)
        internal.check_opponents(self.settings.peer, self.settings.hide)

    def check_labels(self, labels: Iterable[Mapping[str, Any]]) -> None:
        rows = list(labels)
        check_labels(self.settings, rows)
        check_within(self.settings, rows)

    def run(self) -> Forecast:
        return write_forecast(self.settings)

    def show(self, result: Forecast) -> None:
        if not self.follow_ups:
            print(self.settings.output)
            kit.note(str(internal.not_installed("A forecast's report", "psc-eval")))

    def work_left(self) -> str:
        return forecast_status(self.settings)

    def damage(self) -> str:
        checkpoint = Path(self.settings.output, internal.FORECAST_FILE)
        if checkpoint.is_file() and internal.is_damaged_tensors(checkpoint):
            return f"{checkpoint} is cut short or damaged"
        return ""

    def require_own(self) -> None:
        require_own_folder(self.settings)

    def leftovers(self, successors: Sequence[FitForecast], folder: Path) -> list[internal.Leftover]:
        """A forecast whose steering test has been taken out of the study is made again."""
        if not _steers(self.settings):
            return []
        leftovers = []
        for successor in successors:
            output = Path(successor.output)
            if not _steers(successor) and self._wrote(output, folder):
                remove = ForecastPlan(successor)._start_again
                leftovers.append(internal.Leftover("its steering test", output, successor, remove))
        return leftovers

    def _wrote(self, output: Path, folder: Path) -> bool:
        """Return whether this plan wrote `output`, in a study's folder that may have moved."""
        if folder.resolve() not in output.resolve().parents:
            return False
        place = output.resolve().relative_to(folder.resolve()).parts
        return Path(self.settings.output).parts[-len(place) :] == place

    def _start_again(self) -> None:
        self.require_own()
        kit.note(f"Starting {self.settings.output} again: its steering is no longer in the study.")
        self.discard()


def _steers(settings: FitForecast) -> bool:
    return settings.steering is not None and settings.steering.examples > 0


def _plan_with_follow_ups(settings: FitForecast) -> kit.Plan[FitForecast, Forecast]:
    return internal.plan_stage("forecast", settings)


forecast = kit.as_function(FitForecast, "forecast", _plan_with_follow_ups)
