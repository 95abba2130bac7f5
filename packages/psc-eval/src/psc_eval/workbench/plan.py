"""The plan and the Python function of `psc serve`. They import without the extra `serve`."""

from pathlib import Path

from psc_core import ModelSpec, internal, kit, plugins
from psc_eval.settings import Serve


class ServePlan(kit.Plan[Serve, Path | None]):
    """The plan of `psc serve`, which runs until it is interrupted."""

    def outputs(self) -> list[Path]:
        return []

    def check(self) -> None:
        for module in ("starlette", "uvicorn"):
            internal.require_extra(module, "psc serve", "psc-eval[serve]")
        is_usual_backend = ModelSpec.of(self.settings.model).backend == ModelSpec.backend
        backends = [entry.name for entry in plugins().of_kind("model")]
        if is_usual_backend and ModelSpec.backend not in backends:
            raise internal.not_installed("psc serve", "psc-capture")
        super().check()

    def run(self) -> Path | None:
        from psc_eval.workbench.server import serve_until_interrupted

        return serve_until_interrupted(self.settings)


serve = kit.as_function(Serve, "serve", ServePlan)
