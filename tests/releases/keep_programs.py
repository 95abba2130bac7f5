"""Copies the programs of a checkout's manual: `keep_programs.py CHECKOUT tests/releases/N`."""

import re
import shutil
import sys
from pathlib import Path

PAGES = ("README.md", "docs/*.md", "packages/*/README.md")
EXAMPLES = ("examples/**/*.py", "examples/*.toml", "examples/*.ipynb")
CODE_BLOCK = re.compile(r"```(?:sh|python|toml|sql)\n.*?```\n", re.DOTALL)
TABLE_OF_VIEWS = re.compile(r"^\| View \|.*\n(?:\|.*\n)+", re.MULTILINE)


def matching(checkout: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [file.relative_to(checkout) for pattern in patterns for file in checkout.glob(pattern)]


def keep_programs(checkout: Path, programs: Path) -> None:
    for page in matching(checkout, PAGES):
        text = (checkout / page).read_text()
        excerpts = CODE_BLOCK.findall(text) + TABLE_OF_VIEWS.findall(text)
        if excerpts:
            (programs / page).parent.mkdir(parents=True, exist_ok=True)
            (programs / page).write_text("\n".join(excerpts))
    for example in matching(checkout, EXAMPLES):
        (programs / example).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(checkout / example, programs / example)


if __name__ == "__main__":
    keep_programs(Path(sys.argv[1]), Path(sys.argv[2], "programs"))
