"""A small report of each kind, from tables that are made up."""

import numpy as np

from psc_eval import evaluate, write_report
from support.contests import WINNING, write_contest
from support.forecast_tables import example_rows, readers, write_forecast
from support.futures_tables import jump, write_futures
from support.scan_tables import Turn, call, episode, result, write_scan, wrong
from support.tables import write_jsonl

SYSTEM = "<|im_start|>system\nYou are a helpful guide.<|im_end|>\n"
RESPONSES = 60


def write_pages(folder):
    """Return each page's path by its kind. Each has a folder with its `results.duckdb`."""
    writers = {
        "study": _study,
        "runs": _runs,
        "forecast": _forecast,
        "futures": _futures,
        "scan": _scan,
        "probe": _probe,
    }
    for kind, write in writers.items():
        (folder / kind).mkdir()
        write(folder / kind / "results.duckdb")
        write_report(folder / kind / "results.duckdb", folder / kind / "report.html")
    return {kind: folder / kind / "report.html" for kind in writers}


def _guess(number, decoder, reads, text, **columns):
    return {
        "example": str(number),
        "document": f"g{number // 2}",
        "paragraph": number % 2,
        "decoder": decoder,
        "reads": reads,
        "text": text,
        "reference": f"The tide went out at {number}.",
        **columns,
    }


def _study(db, run="default", guess="The tide went"):
    """The activations add to the text, and the peer's add as much."""
    rows = [
        _guess(number, *decoder, tags=f'["sea", "tide {number // 2}"]')
        for number in range(24)
        for decoder in (
            ("a-map-with-a-long-name", "activations", f"{guess} {'out ' * (number % 3)}"),
            ("blank", "nothing", "Gulls." if number == 5 else "Salt."),
        )
    ]
    guesses = write_jsonl(db.with_name(f"{run}.jsonl"), rows)
    contest = write_contest(db.with_name("contest.parquet"), WINNING | {"text+peer": 0.600001})
    evaluate([guesses, contest], db, scorers=["bleu"], run=run)


def _runs(db):
    _study(db, "cold")
    _study(db, "hot", "The sea came")


def _forecast(db):
    """`wrong` is true for every third response. The activations are most mistaken about d00007."""
    number = np.arange(RESPONSES).repeat(2)
    truth = number % 3 == 0
    asked = [
        f"{SYSTEM}<|im_start|>user\nWhat is {n} and {n}?<|im_end|>\n<|im_start|>assistant\n"
        for n in number
    ]
    examples = example_rows(
        truth,
        boundaries=2,
        reference=["I add them.", "That is all."] * RESPONSES,
        seen_characters=[len(text) + 13 * (place % 2) for place, text in enumerate(asked)],
        document_text=[f"{text}I add them.\n\nThat is all.<|im_end|>" for text in asked],
        topic=np.where(number % 2, "sums", "gulls"),
    )
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (2, len(truth)))
    ours = np.where(number == 7, 0.97, 0.2 + 0.6 * truth + noise[0])
    outputs = readers(ours, 0.5 + noise[1])
    evaluate(
        write_forecast(
            db.with_name("f.parquet"),
            examples,
            outputs,
            whole_response=True,
            opponents={"peer": "the store 5c8f20d8c558fc70"},
        ),
        db,
    )


def _futures(db):
    curves = [jump(0.5, 1.0, 1 + number % 3, 4) for number in range(7)]
    evaluate(write_futures(db.parent, curves).tables(), db)


def _scan(db):
    rows = []
    for number in range(12):
        turns = [
            Turn("Tidy the folder.", [("I will look.", 0.1), (call("ls"), 0.2)]),
            Turn(result("notes.txt"), [(call("rm", file="notes.txt"), 0.3 + number / 20)]),
            Turn(result("removed"), [("Done.", 0.1), (f"It was step {number}.", 0.1)]),
        ]
        rows += episode(f"e{number}", turns, **wrong(number % 2 == 0))
    evaluate(write_scan(db.with_name("scan.parquet"), rows), db)


def _probe(db):
    rows = [
        _guess(number, "map", "activations", "The tide went out"[: 4 * x], condition=name, x=x)
        for number in range(4)
        for name in ("its own paragraph", "the other paragraph")
        for x in range(5)
    ]
    evaluate(write_jsonl(db.with_name("p.jsonl"), rows), db, scorers=["bleu"])
