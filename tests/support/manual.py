"""The code blocks of a manual: today's, or the copy that is kept of a release's."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language, manual=ROOT):
    return re.findall(rf"```{language}\n(.*?)```", (manual / page).read_text(), re.DOTALL)


def commands(page, manual=ROOT):
    """The words after `psc` in each command line of a page."""
    script = "".join(blocks(page, "sh", manual))
    lines = re.sub(r"\\\n|\n(?= )", "", script).splitlines()
    matches = [re.match(r"(?:uv run .*?)?psc (.*)", line) for line in lines]
    return [shlex.split(match[1], comments=True) for match in matches if match]


def pages(manual=ROOT):
    return ["README.md", *sorted(f"docs/{page.name}" for page in manual.glob("docs/*.md"))]
