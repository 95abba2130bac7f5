"""The plans and Python functions of `psc run` and `psc probe horizon`."""

from pathlib import Path

from psc_cli.probes.horizon import run_horizons
from psc_cli.settings import ProbeHorizon, RunStudy
from psc_cli.study.run import run_or_describe
from psc_core import kit


class RunStudyPlan(kit.Plan[RunStudy, Path]):
    """The plan of `psc run`."""

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)] if self.settings.output else []

    def run(self) -> Path:
        return run_or_describe(self.settings)


class ProbeHorizonPlan(kit.Plan[ProbeHorizon, Path]):
    """The plan of `psc probe horizon`."""

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def run(self) -> Path:
        return run_horizons(self.settings)


run_study = kit.as_function(RunStudy, "run_study", RunStudyPlan)
probe_horizon = kit.as_function(ProbeHorizon, "probe_horizon", ProbeHorizonPlan)
