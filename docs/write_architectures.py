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


def verdict(architecture: str) -> tuple[str, str]:
    with TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        try:
            plain = save_shrunk(folder, architecture)
            plain(input_ids=plain.dummy_inputs["input_ids"], use_cache=False)
        except Exception as error:
            print(first_line(error))
            return (
                "Not tried",
                "No tiny model that runs could be built from its default configuration",
            )
        try:
            remarks = compare(folder, plain)
        except PscError as error:
            return "Refused", first_line(error).removeprefix(
                f"psc cannot study {folder}: "
            ).replace(folder, "it")
        except Exception as error:
            return "Wrong", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return "Partly supported" if remarks else "Exact", "; ".join(remarks)


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names or sorted([*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "mistral3"]):
        heading, reason = verdict(name)
        print(f"{name}: {heading}. {reason}", flush=True)
        found[heading][reason.rstrip(".")].append(f"`{name}`")
    page = [OPENING.format(version=transformers.__version__)]
    for heading in (one for one in HEADINGS if found[one]):
        page.append(f"## {heading}: {sum(map(len, found[heading].values()))}\n")
        if heading == "Exact":
            page.append(f"{', '.join(found[heading][''])}.\n")
            continue
        rows = (
            f"| {', '.join(own)} | {why[0].upper()}{why[1:]}. |"
            for why, own in found[heading].items()
        )
        page.append("\n".join(["| Architectures | Why |", "|---|---|", *rows, ""]))
    if not names:
        Path(__file__).with_name("architectures.md").write_text("\n".join(page), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
