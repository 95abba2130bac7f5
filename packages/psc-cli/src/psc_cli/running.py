"""`psc run`: a whole study."""

from pathlib import Path

from psc_cli.built_in_prompts import write_built_in_prompts
from psc_cli.disk_estimate import print_plan
from psc_cli.planning import plan
from psc_cli.steps import run_steps
from psc_cli.study import BUILT_IN, SOURCES, load_study
from psc_core.errors import PscError


def run_study(
    study: str | Path = "quick",
    output: str | Path | None = None,
    *,
    model: str | None = None,
    chunks: str | Path | None = None,
    prompts: str | Path | None = None,
    corpus: str | Path | None = None,
    dry_run: bool = False,
) -> Path:
    """Run what is missing of a preset or a TOML study, and return its folder.

    `model`, and one of `chunks`, `prompts` and `corpus`, take the place of the study's own.
    """
    given = {"model": model, "chunks": chunks, "prompts": prompts, "corpus": corpus}
    overrides = {key: str(value) for key, value in given.items() if value}
    if len(overrides.keys() & SOURCES) > 1:
        raise PscError("A study starts from one of --chunks, --prompts and --corpus.")
    loaded = load_study(study, overrides)
    folder = Path(output or Path("runs", loaded.name))
    steps = plan(loaded, folder)
    if dry_run:
        print_plan(loaded, steps)
        return folder
    if not (loaded.chunks or loaded.prompts or loaded.corpus):
        raise PscError(
            f"The study {loaded.name!r} needs your text: add --chunks, --prompts or --corpus.\n"
            "docs/studies.md says where to get one."
        )
    if loaded.prompts == BUILT_IN:
        write_built_in_prompts(folder / "prompts.jsonl")
    run_steps(steps)
    return folder
