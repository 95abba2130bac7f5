"""The settings that several stages share: how a model is prompted, and what counts as a unit."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from psc_core.base.fields import Flag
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
    """The settings of a stage that shows prompts to a model."""

    system: str | None = None
    """Give this system message to the rows that have none of their own."""
    template_options: Annotated[Mapping[str, Any] | None, Flag("template_option")] = None
    """Set a variable of the chat template, such as enable_thinking=false."""

    def prompted(self, document: "Document") -> "Document":
        """Return the document with this system message and these variables of the template."""
        given = self.template_options or {}
        options = {key: _template_value(value) for key, value in given.items()}
        return document.prompted(self.system, options)


@dataclass(frozen=True, kw_only=True)
class Dividing:
    """The settings of a stage that cuts responses into units."""

    unit: UnitName = "paragraph"
    section: Annotated[str, Flag(choices=("answer", "reasoning", "all"))] = "answer"
    """Study this part of each response. The rest is only context."""
    markers: Annotated[str | None, Flag(metavar="OPEN...CLOSE")] = None
    """These marks enclose the reasoning. By default they are those of the model's chat template, or
    <think>...</think>."""

    @property
    def division(self) -> Division:
        """The unit, the section and the markers. It raises if one of them is not valid."""
        division = Division(self.unit, self.section, self.markers)
        _ = division.splitter  # It looks the unit up.
        division.markers_or(Markers())  # It parses the markers.
        return division


def _template_value(value: Any) -> Any:
    """Read a flag's text as JSON where it is that, since to a template the text `false` is true."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value
