"""Two-topic prompts: a paragraph on one topic, then a paragraph on another."""

from pathlib import Path

from psc_core import PscError
from psc_core.internal import Record, Text, check_row
from psc_core.kit import read_rows

FORMS = {
    "unnamed": (
        "Write two {noun}s of about {words} words each: one about {first}, and then one about "
        "{second}. Describe each topic without ever naming it."
    ),
    "named": (
        "Write one short {noun} about {first}. "
        "Then change the subject, and write a long {noun} about {second}."
    ),
}
_NOUN_AND_WORDS = {"sentence": ("sentence", 20), "line": ("line", 20), "turn": ("message", 50)}
"""What a prompt calls each unit, and how many words it asks for."""


class Topics(Record):
    """Prompt A asks for `first` and then `second`. Prompt B asks for `first` and then `other`."""

    id: str = ""
    first: Text
    second: Text
    other: Text = ""
    paragraph: Text = ""
    """A paragraph on `first`. In the named form, the response starts with it."""

    def prompts(self, form: str, unit: str = "paragraph") -> list[str]:
        """Prompts A and B. For a unit that no model can be asked for, they ask for paragraphs."""
        noun, words = _NOUN_AND_WORDS.get(unit, ("paragraph", 50))
        text = FORMS[form]
        if unit == "turn":
            text += " Send one at a time."
        return [
            text.format(first=self.first, second=topic, noun=noun, words=words)
            for topic in (self.second, self.other)
        ]


def read_topics(path: Path | None) -> list[Topics]:
    """Read a user's table, or else ours. A row without `other` takes the next row's `second`."""
    path = path or Path(__file__).with_name("pairs.csv")
    rows = [
        check_row(Topics, row, path, number) for number, row in read_rows(path, ["first", "second"])
    ]
    by_id = {}
    for row, following in zip(rows, rows[1:] + rows[:1], strict=True):
        name = row.id or f"{row.first} / {row.second}"
        other = row.other or following.second
        if other == row.second:
            raise PscError(f"{path}: {name!r} needs a different second topic in a column `other`.")
        if name in by_id:
            raise PscError(f"{path} has the pair {name!r} twice. Give the rows an `id`.")
        by_id[name] = row.model_copy(update={"id": name, "other": other})
    return list(by_id.values())
