"""The settings that several stages share: how a model is prompted, and what counts as a unit."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from psc_core.base.settings import Flag
from psc_core.text.division import Division
from psc_core.text.sections import Markers

if TYPE_CHECKING:
    from psc_core.corpus.document import Document

UnitName = Annotated[
    str,
    Flag(
        help="Cut each response into these units to guess: paragraph, line, sentence, turn, "
        "tokens:N, or one from a plugin."
    ),
]


@dataclass(frozen=True, kw_only=True)
class Prompting:
    system: str | None = None
    """Give this system message to the rows that have none of their own."""
    template_options: Annotated[Mapping[str, Any] | None, Flag("template_option")] = None
    """Set a variable of the chat template, such as enable_thinking=false."""

    def prompted(self, document: "Document") -> "Document":
        options = dict(self.template_options or {})
        for key, value in options.items():
            with suppress(ValueError, TypeError):  # To a template, the text `false` would be true.
                options[key] = json.loads(value.lower() if value in ("True", "False") else value)
        return document.prompted(self.system, options)


@dataclass(frozen=True, kw_only=True)
class Dividing:
    unit: UnitName = "paragraph"
    section: Annotated[str, Flag(choices=("answer", "reasoning", "all"))] = "answer"
    """Study this part of each response. The rest is only context."""
    markers: Annotated[str | None, Flag(metavar="OPEN...CLOSE")] = None
    """These marks enclose the reasoning. By default they are those of the model's chat template, or
    <think>...</think>."""

    @property
    def division(self) -> Division:
        """Checked."""
        division = Division(self.unit, self.section, self.markers)
        division.splitter, division.markers_or(Markers())
        return division
