"""Two-topic prompts: a paragraph on one topic, then a paragraph on another."""

from pathlib import Path

from psc_core import PscError
from psc_core.kit import Record, Text, check_row, read_rows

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
_ASKED = {"sentence": ("sentence", 20), "line": ("line", 20), "turn": ("message", 50)}


class Topics(Record):
    """Prompt A asks for `first` and then `second`. Prompt B asks for `first` and then `other`."""

    id: str = ""
    first: Text
    second: Text
    other: Text = ""
    paragraph: Text = ""
    """On `first`. The named form supplies it to the model, where there is one."""

    def prompts(self, form: str, unit: str = "paragraph") -> list[str]:
        """No model can be asked for so many tokens, or for a plugin's unit. It gets paragraphs."""
        noun, words = _ASKED.get(unit, ("paragraph", 50))
        text = FORMS[form] + " Send one at a time." * (unit == "turn")
        return [
            text.format(first=self.first, second=topic, noun=noun, words=words)
            for topic in (self.second, self.other)
        ]


def read_topics(path: Path | None) -> list[Topics]:
    """A user's table, or ours. A row without `other` borrows the next row's `second`."""
    path = path or Path(__file__).with_name("pairs.csv")
    rows = [check_row(Topics, row, path, n) for n, row in read_rows(path, ["first", "second"])]
    filled = {}
    for row, following in zip(rows, rows[1:] + rows[:1], strict=True):
        name, other = row.id or f"{row.first} / {row.second}", row.other or following.second
        if other == row.second:
            raise PscError(f"{path}: {name!r} needs a different second topic in a column `other`.")
        if name in filled:
            raise PscError(f"{path} has the pair {name!r} twice. Give the rows an `id`.")
        filled[name] = row.model_copy(update={"id": name, "other": other})
    return list(filled.values())
