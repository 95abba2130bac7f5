"""Writes docs/architectures.md, from a sweep over every causal model of transformers.

uv run python docs/write_architectures.py [ARCHITECTURE]...

With names, it only prints the verdicts on those.
"""

import sys
import warnings
from collections import defaultdict
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from psc_core import PscError
from psc_core.kit import first_line
from support.shrunk import save_shrunk
from support.sweep import compare

OPENING = """\
# Architectures

`docs/write_architectures.py` made this page with transformers {version}. For each causal model, it
builds a tiny random one and compares psc with transformers' own forward pass and greedy `generate`,
alone and padded. psc keeps no such list itself: it [checks each model](models.md#architectures)
when it loads, so an architecture that is not tried here may well work. A partly supported one gives
exact results too, within the limits that the table names.
"""
HEADINGS = ("Exact", "Partly supported", "Refused", "Wrong", "Not tried")
UNBUILDABLE = "No tiny model that runs could be built from its default configuration"


class Verdict(NamedTuple):
    heading: str
    reason: str


def try_architecture(architecture: str) -> Verdict:
    with TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        try:
            plain_model = save_shrunk(folder, architecture)
            plain_model(input_ids=plain_model.dummy_inputs["input_ids"], use_cache=False)
        except Exception as error:
            print(first_line(error))
            return Verdict("Not tried", UNBUILDABLE)
        try:
            remarks = compare(folder, plain_model)
        except PscError as error:
            reason = first_line(error).removeprefix(f"psc cannot study {folder}: ")
            return Verdict("Refused", reason.replace(folder, "it"))
        except Exception as error:
            message = " ".join(str(error).split())
            return Verdict("Wrong", f"{type(error).__name__}: {message[:200]}")
    if remarks:
        return Verdict("Partly supported", "; ".join(remarks))
    return Verdict("Exact", "")


def section(heading: str, verdicts: dict[str, Verdict]) -> str:
    """Return the part of the page that lists these architectures, which share its heading."""
    title = f"## {heading}: {len(verdicts)}\n\n"
    if heading == "Exact":
        return title + ", ".join(f"`{name}`" for name in verdicts) + ".\n"
    names_by_reason = defaultdict(list)
    for name, verdict in verdicts.items():
        names_by_reason[verdict.reason.rstrip(".")].append(f"`{name}`")
    lines = ["| Architectures | Why |\n", "|---|---|\n"]
    for reason, names in names_by_reason.items():
        lines.append(f"| {', '.join(names)} | {reason[0].upper()}{reason[1:]}. |\n")
    return title + "".join(lines)


def page(verdicts: dict[str, Verdict]) -> str:
    parts = [OPENING.format(version=transformers.__version__)]
    for heading in HEADINGS:
        listed = {name: verdict for name, verdict in verdicts.items() if verdict.heading == heading}
        if listed:
            parts.append(section(heading, listed))
    return "\n".join(parts)


def main(chosen: list[str]) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    verdicts = {}
    for name in chosen or sorted([*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "mistral3"]):
        verdict = try_architecture(name)
        print(f"{name}: {verdict.heading}. {verdict.reason}", flush=True)
        verdicts[name] = verdict
    if not chosen:
        Path(__file__).with_name("architectures.md").write_text(page(verdicts), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
