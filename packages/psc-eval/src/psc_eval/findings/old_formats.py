"""Which verdicts the forecast of a release from before folds and opponents cannot support."""

from psc_core.internal import Row
from psc_eval.database.queries import fetch
from psc_eval.findings.finding import Question
from psc_eval.findings.run_results import RunResults

_POOLS_LATER_BOUNDARIES = """
    WITH responses AS (
        SELECT count(DISTINCT example) AS boundaries, count(DISTINCT truth) AS truths,
            regexp_matches(document, '~t[1-9][0-9]*$') AS is_later_turn
        FROM _forecasts WHERE run = ? AND target = ? GROUP BY document
    )
    SELECT max(truths) = 1 AND bool_or(boundaries > 1 OR is_later_turn) AS pools FROM responses"""


def withheld_from_old_forecast(
    results: RunResults, target: str, settings: Row, built_in: str | None
) -> dict[str, str]:
    """Return the reasons that a header of today would record under `withheld`."""
    faults: dict[str, str] = {
        Question.BEYOND_TEXT: "had no untrained model to compare with",
        Question.BEYOND_PEER: "did not fit another model's activations together with the text",
    }
    if any("cut off" in remark for remark in settings["remarks"]):
        faults[Question.READABLE] = (
            "left out the responses that were cut off, and that alone can make a target predictable"
        )
    elif built_in in (None, "correct"):
        [row] = fetch(results.db, _POOLS_LATER_BOUNDARIES, [results.run, target])
        if row["pools"]:
            faults[Question.READABLE] = (
                "pooled all the boundaries of a response, though the later ones may come after "
                "what they forecast"
            )
    reason = "This forecast is of an earlier release, which {}. Run `psc forecast` again."
    return {question: reason.format(fault) for question, fault in faults.items()}
