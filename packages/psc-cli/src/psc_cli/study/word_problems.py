"""Short word problems, drawn from templates, that a small model solves about half the time."""

from collections.abc import Callable
from dataclasses import dataclass

from psc_core.internal import Row
from psc_core.kit import derive_seed, digest

_DRAWN = 1500
_NAMES = ("Ana", "Ben", "Eva", "Leo", "Mia", "Sam", "Tom", "Zoe")
_THINGS = ("apples", "cards", "coins", "marbles", "pens", "shells", "stamps", "stickers")

# A worked example keeps the responses short, with one step in a line.
_OPENING = (
    {"role": "system", "content": "Solve the problem in short steps."},
    {
        "role": "user",
        "content": "A bus has 9 riders. Then 4 riders get off, and 2 get on. "
        "How many riders are on the bus?",
    },
    {
        "role": "assistant",
        "content": "The bus has 9 riders.\nAfter 4 get off, it has 9 - 4 = 5.\n"
        "After 2 get on, it has 5 + 2 = 7.\nThe answer is 7.",
    },
)


@dataclass(frozen=True)
class _Draw:
    """The names and numbers of one problem, which depend on its index alone."""

    index: int

    def number(self, role: str, least: int, most: int) -> int:
        return least + derive_seed(self.index, role) % (most - least + 1)

    @property
    def names(self) -> list[str]:
        return sorted(_NAMES, key=lambda name: digest(self.index, name))

    @property
    def things(self) -> str:
        return _THINGS[self.number("things", 0, len(_THINGS) - 1)]


def word_problems() -> list[Row]:
    """Return the problems as conversations, each with its `answer` and its `template`."""
    problems = {}  # By id, since a problem may be drawn twice.
    templates = list(_TEMPLATES.items())
    for index in range(_DRAWN):
        template, write = templates[index % len(templates)]
        question, answer = write(_Draw(index))
        name = f"{template}-{digest(question)[:6]}"
        messages = [*_OPENING, {"role": "user", "content": question}]
        problems[name] = {"id": name, "messages": messages, "answer": answer, "template": template}
    return list(problems.values())


def _changes(draw: _Draw) -> tuple[str, int]:
    name, friend = draw.names[:2]
    start = draw.number("start", 12, 40)
    found = draw.number("found", 3, 9)
    lost = draw.number("lost", 2, 6)
    given = draw.number("given", 2, 7)
    question = (
        f"{name} has {start} {draw.things}. {name} finds {found} more, loses {lost}, and gives "
        f"{given} to {friend}. How many {draw.things} does {name} have now?"
    )
    return question, start + found - lost - given


def _boxes(draw: _Draw) -> tuple[str, int]:
    name = draw.names[0]
    boxes = draw.number("boxes", 3, 9)
    each = draw.number("each", 3, 9)
    given = draw.number("given", 2, 8)
    found = draw.number("found", 2, 9)
    question = (
        f"{name} buys {boxes} boxes with {each} {draw.things} in each, gives {given} "
        f"{draw.things} away, and then finds {found} more. "
        f"How many {draw.things} does {name} have now?"
    )
    return question, boxes * each - given + found


def _together(draw: _Draw) -> tuple[str, int]:
    name, friend = draw.names[:2]
    start = draw.number("start", 5, 30)
    more = draw.number("more", 2, 9)
    question = (
        f"{name} has {start} {draw.things}. {friend} has {more} more than {name}. "
        f"How many {draw.things} do they have together?"
    )
    return question, 2 * start + more


def _chain(draw: _Draw) -> tuple[str, int]:
    first, second, third = draw.names[:3]
    start = draw.number("start", 4, 20)
    fewer = draw.number("fewer", 2, 7)
    question = (
        f"{first} has {start} {draw.things}. {second} has twice as many as {first}. {third} has "
        f"{fewer} fewer than {second}. How many {draw.things} does {third} have?"
    )
    return question, 2 * start - fewer


def _shopping(draw: _Draw) -> tuple[str, int]:
    name = draw.names[0]
    count = draw.number("count", 2, 6)
    price = draw.number("price", 2, 7)
    bag = draw.number("bag", 3, 8)
    money = 5 * draw.number("money", 10, 14)
    question = (
        f"{name} has {money} dollars, and buys {count} {draw.things} for {price} dollars each "
        f"and a bag for {bag} dollars. How many dollars does {name} have left?"
    )
    return question, money - count * price - bag


_TEMPLATES: dict[str, Callable[[_Draw], tuple[str, int]]] = {
    "changes": _changes,
    "boxes": _boxes,
    "together": _together,
    "chain": _chain,
    "shopping": _shopping,
}
