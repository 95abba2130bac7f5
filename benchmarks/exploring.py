"""How soon an `Explorer` answers, and what its kept keys and values save. In processor time.

uv run python benchmarks/exploring.py [MODEL]

It has the decoder `continuation`, and a forecast with random weights that reads the middle layer.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from live_forecast import PROMPT, save_random_forecast
from made_up import SMALL_MODEL
from measuring import processor_seconds, seconds
from psc_core import Explorer, Request, Sampling, Update, load_model

PARAGRAPHS = 40
TOKENS = 64
REPEATS = 3


def up_to_first_token(updates: Iterator[Update]) -> None:
    next(update for update in updates if update.kind == "text")


def typical(work: Callable[[int], object], clock: Callable = processor_seconds) -> float:
    """The median time of some work, which is told the number of its repeat."""
    return median(clock(partial(work, repeat)) for repeat in range(REPEATS))


def print_first_token(explorer: Explorer) -> None:
    def answer(repeat: int) -> None:
        # Another system message leaves almost nothing of the last prompt to be reused.
        system = f"{len(explorer.exploration.branches)} readers want a clear and helpful answer."
        up_to_first_token(explorer.write(explorer.begin(PROMPT, system=system)))

    print(
        f"first token: {typical(answer):.2f} s, and {typical(answer, seconds):.2f} s on the clock"
    )


def print_writing(explorer: Explorer, name: str) -> None:
    branch = explorer.begin(PROMPT, temperature=0)
    watched = processor_seconds(lambda: list(explorer.write(branch, TOKENS)))
    sampling = Sampling(max_new_tokens=TOKENS, temperature=0, one_paragraph=False)
    request = Request(branch.prompt_tokens)
    unwatched = processor_seconds(partial(load_model(name).generate, [request], sampling))
    print(f"{TOKENS} tokens with forecasts: {watched / unwatched:.2f} times as long as generate")


def print_reuse(explorer: Explorer, name: str) -> None:
    model = load_model(name)
    paragraph = "On day {} the tide came in at dawn, and the boats of the harbour rose with it."
    branch = explorer.begin(PROMPT, "\n\n".join(map(paragraph.format, range(PARAGRAPHS))))
    list(explorer.read(branch))
    tokens = branch.prompt_tokens + branch.tokens
    one_token = Sampling(max_new_tokens=1, one_paragraph=False)

    def edit(repeat: int) -> None:
        changed = explorer.edit(branch, PARAGRAPHS - 1, f"{repeat} boats stayed out.")
        up_to_first_token(explorer.write(changed))

    anew = typical(lambda repeat: model.generate([Request(tokens)], one_token))
    gain = anew / typical(edit)
    print(f"first token after an edit at token {len(tokens)}: {gain:.0f} times as soon")

    cursor, sites = model.cursor(), [f"mlp.{model.info.layers // 2}"]
    last = [len(tokens) - 1]
    cursor.streams(Request(tokens), last, sites)
    kept = typical(lambda repeat: cursor.streams(Request(tokens), last, sites))
    anew = typical(lambda repeat: model.streams([tokens], [last], sites))
    print(f"the stream at a boundary there: {anew / kept:.0f} times as soon")


def main(name: str = SMALL_MODEL) -> None:
    with TemporaryDirectory() as folder:
        save_random_forecast(Path(folder), load_model(name).info)
        explorer = Explorer(name, forecasts=[folder])
    explorer.warm_up()
    print_first_token(explorer)
    print_writing(explorer, name)
    print_reuse(explorer, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
