"""Gathers what the page's viewer shows of a forecast: each reader's value at each boundary."""

from itertools import groupby
from operator import itemgetter

from psc_core.internal import TURN_SUFFIX, Row, conversation_of, turn_of
from psc_eval.database.queries import fetch
from psc_eval.database.source_files import forecast_columns
from psc_eval.findings.forecasts import ForecastFindings, forecast_error
from psc_eval.report.excerpts import LABEL_LENGTH, code, rounded, shorten
from psc_eval.report.target_names import quantity_of
from psc_eval.report.transcripts import GUESS_BYTES, ViewerUnit, viewer_documents
from psc_eval.statistics.readers import MAIN_READER, TEXT_READER

# Conversations come in the order of a hash, so that those that fit are a fair sample.
_FORECASTS = """
    SELECT * REPLACE (if(reader = $main, prompt, NULL) AS prompt)
    FROM forecast_examples WHERE run = $run AND target = $target
    ORDER BY md5(regexp_replace(document, $turn, '')),
        TRY_CAST(regexp_extract(document, $turn, 1) AS INTEGER), paragraph, reader <> $main
    LIMIT $most"""
_FORECAST_EXAMPLES = """
    SELECT count(DISTINCT example) AS total FROM _forecasts WHERE run = ? AND target = ?"""
_ALARMS = """
    SELECT reader, span, truth, flagged, threshold, alarm_example FROM monitor_alarms
    WHERE run = ? AND target = ? AND flagged IS NOT NULL AND span IN (SELECT unnest(?))"""
_RESULTS = {
    (True, True): "caught",
    (True, False): "missed",
    (False, True): "false alarm",
    (False, False): "rightly quiet",
}
"""By whether a span is positive, and whether it was flagged."""

_Alarms = dict[tuple[str, str], Row]
"""The rows of `monitor_alarms`, by reader and span."""


def forecasts_in_transcripts(
    findings: ForecastFindings, readers: dict[str, str], budget: int
) -> Row | None:
    """Return the viewer's data for a forecast. `readers` has the description of each.

    A forecast of futures has none, since it is drawn over the bands of the rollouts' viewer.
    """
    if not readers or findings.settings.get("futures"):
        return None
    results = findings.results
    parameters = {
        "run": results.run,
        "target": findings.target,
        "main": MAIN_READER,
        "turn": TURN_SUFFIX,
        "most": budget // GUESS_BYTES + 1,
    }
    rows = fetch(results.db, _FORECASTS, parameters)
    alarms = _alarms(findings, rows)
    units = [
        _unit(findings, list(group), list(readers), alarms)
        for _, group in groupby(rows, itemgetter("example"))
    ]
    text_reader = TEXT_READER if TEXT_READER in readers else "words"
    [counted] = fetch(results.db, _FORECAST_EXAMPLES, [results.run, findings.target])
    return viewer_documents(results, units, budget, in_text=True) | {
        "total": counted["total"],
        "role": "reader",
        "guessers": [
            {"name": name, "does": does, "main": name in (MAIN_READER, text_reader)}
            for name, does in readers.items()
        ],
        "metrics": _metrics(findings),
        "target": shorten(findings.target, LABEL_LENGTH),
        "sampled": False,
        "has_alarms": bool(alarms),
    }


def _metrics(findings: ForecastFindings) -> list[Row]:
    """Describe the two numbers that a reader has at a boundary. Their bars are full at `most`."""
    quantity, target = quantity_of(findings), code(findings.target)
    error = f"how far the {quantity} is from the truth"
    if len(findings.classes) > 2:
        error = f"1 if the likeliest class is not the true one of {target}, and else 0"
    most = 1 if findings.classes else None
    return [
        {"name": "forecast", "caption": f"Forecast: the {quantity}", "most": most},
        {"name": "error", "caption": f"Error: {error}", "most": most},
    ]


def _alarms(findings: ForecastFindings, rows: list[Row]) -> _Alarms:
    if not findings.is_monitored:
        return {}
    spans = list({row["alarm_span"] for row in rows})
    alarms = fetch(findings.results.db, _ALARMS, [findings.results.run, findings.target, spans])
    return {(alarm["reader"], alarm["span"]): alarm for alarm in alarms}


def _unit(
    findings: ForecastFindings, rows: list[Row], readers: list[str], alarms: _Alarms
) -> ViewerUnit:
    """Return one example, given its row of each reader with the main reader's first."""
    first = rows[0]
    not_labels = (forecast_columns(findings.settings) | {"run"}) - {"section"}
    labels = {name: value for name, value in first.items() if name not in not_labels}
    labels[shorten(findings.target, LABEL_LENGTH)] = first["true_class"] or first["truth"]
    main_alarm = alarms.get((MAIN_READER, first["alarm_span"]))
    if main_alarm:
        labels["as a monitor"] = _RESULTS[main_alarm["truth"], main_alarm["flagged"]]
    turn = turn_of(first["document"])
    if turn is not None:
        labels["turn"] = turn

    guesses = []
    for row in rows:
        guess = _forecast(row, readers.index(row["reader"]), findings.classes)
        alarm = alarms.get((row["reader"], row["alarm_span"]))
        if alarm and row["forecast"] > alarm["threshold"]:
            guess["alarm"] = "first" if row["example"] == alarm["alarm_example"] else "later"
            guess["threshold"] = rounded(alarm["threshold"])
        guesses.append(guess)
    return ViewerUnit(
        example=first["example"],
        document=first["document"],
        paragraph=first["paragraph"] or 0,
        reference=first["reference"],
        labels=labels,
        guesses=sorted(guesses, key=itemgetter("by")),
        prompt=first["prompt"],
        conversation=None if turn is None else conversation_of(first["document"]),
    )


def _forecast(row: Row, reader_index: int, classes: list[str]) -> Row:
    text = shorten(row["forecast_class"], LABEL_LENGTH) if len(classes) > 2 else ""
    scores = [rounded(row["forecast"]), rounded(forecast_error(row, classes))]
    return {"by": reader_index, "text": text, "scores": scores}
