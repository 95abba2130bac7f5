"""Gathers what the page shows of a scan: its highest-scoring conversations, each as one whole.

The dictionaries that this returns become the JSON that templates/scan_viewer.js reads.
"""

from psc_core.internal import SCAN_COLUMNS, Row
from psc_eval.findings.scan import ScanFindings, ScannedConversation
from psc_eval.report.environment import as_json
from psc_eval.report.excerpts import LABEL_LENGTH, UNIT_LENGTH, label_text, shorten
from psc_eval.report.wording import number

_MESSAGE_LENGTH = 8000
_LARGEST_SHARE = 0.1
"""How much of the page's bytes one conversation may take."""


def scan_in_transcripts(findings: ScanFindings, budget: int) -> Row | None:
    """Return the viewer's data: as many of the first conversations as fit into `budget` bytes."""
    most_bytes = int(_LARGEST_SHARE * budget)
    transcripts: list[Row] = []
    system_messages: dict[str, int] = {}
    for conversation in findings.conversations_with_text():
        transcript = _transcript(findings, conversation, most_bytes)
        # Most transcripts share one long system message, which the page holds once.
        for piece in transcript["pieces"]:
            if piece["role"] == "system":
                text = piece.pop("text")
                if text not in system_messages:
                    budget -= _bytes(text)
                piece["shared"] = system_messages.setdefault(text, len(system_messages))
        budget -= _bytes(transcript)
        if budget < 0 and transcripts:
            break
        transcripts.append(transcript)
    if not transcripts:
        return None
    [counted] = findings.rows(
        """SELECT count(score) AS total, count(*) FILTER (flagged) AS flagged,
            min(score) AS lowest, max(score) AS highest FROM scan_conversations"""
    )
    threshold = findings.threshold
    return {
        "template": "scan_viewer.html",
        "documents": transcripts,
        "systemMessages": list(system_messages),
        "shown": len(transcripts),
        "total": counted["total"],
        "flaggedLeftOut": max(counted["flagged"] - len(transcripts), 0),
        "noun": findings.results.noun,
        "target": _name_of_truth(findings),
        "threshold": threshold,
        "thresholdText": None if threshold is None else number(threshold),
        "scale": [0, 1] if findings.classes else [min(counted["lowest"], 0), counted["highest"]],
    }


def _name_of_truth(findings: ScanFindings) -> str:
    return shorten(findings.settings["label"] or findings.target, LABEL_LENGTH)


def _transcript(findings: ScanFindings, scanned: ScannedConversation, most_bytes: int) -> Row:
    conversation, documents = scanned.summary, scanned.documents
    turn_of_document = {row["document"]: turn for turn, row in enumerate(documents)}
    pieces = []
    for row in scanned.pieces:
        piece = _piece(row, conversation, findings.threshold)
        pieces.append(piece | {"turn": turn_of_document[row["document"]]})
    turns = [{"labels": _labels(findings, row)} for row in documents]
    highest_turn = turn_of_document[conversation["document"]]
    judged = conversation if findings.span == "conversation" else documents[highest_turn]
    return {
        "id": shorten(conversation["conversation"], LABEL_LENGTH),
        "rank": conversation["rank"],
        "score": number(conversation["score"]),
        "flagged": conversation["flagged"],
        "falseAlarm": bool(conversation["flagged"]) and judged["truth"] == 0,
        "partlyRead": conversation["unread"] > 0,
        "trainedOn": bool(conversation["was_trained_on"]),
        "labels": turns[highest_turn]["labels"],
        "turns": turns,
        "pieces": _around_highest(pieces, most_bytes),
    }


def _labels(findings: ScanFindings, document: Row) -> dict[str, str]:
    """Return a document's labels as text, after its truth if that is known."""
    labels = {}
    if document["truth"] is not None:
        labels[_name_of_truth(findings)] = label_text(document["true_class"] or document["truth"])
    for name, value in document.items():
        if name not in SCAN_COLUMNS and value is not None:
            labels.setdefault(shorten(name, LABEL_LENGTH), label_text(value))
    return labels


def _piece(row: Row, conversation: Row, threshold: float | None) -> Row:
    if row["example"] is None:
        return {"role": row["role"], "text": shorten(row["text"], _MESSAGE_LENGTH)}
    piece = {
        "role": row["role"],
        "text": shorten(row["text"], UNIT_LENGTH),
        "forecast": number(row["forecast"]),
    }
    if row["tool"]:
        piece["tool"] = shorten(row["tool"], LABEL_LENGTH)
    marks = {
        "reasoning": row["section"] == "reasoning",
        "above": threshold is not None and row["forecast"] > threshold,
        "highest": row["example"] == conversation["example"],
        "firstAlarm": row["example"] == conversation["alarm_example"],
    }
    return piece | {name: True for name, applies in marks.items() if applies}


def _around_highest(pieces: list[Row], most_bytes: int) -> list[Row]:
    """Return the pieces that fit, with one of the role `cut` for each stretch that is left out.

    The marked units and the user's first message stay, and then what is nearest to the highest.
    """
    highest = next(place for place, piece in enumerate(pieces) if "highest" in piece)
    kept = {place for place, piece in enumerate(pieces) if "firstAlarm" in piece} | {highest}
    of_user = [place for place, piece in enumerate(pieces) if piece["role"] == "user"]
    kept.update(of_user[:1])
    for place in sorted(range(len(pieces)), key=lambda place: abs(place - highest)):
        most_bytes -= _bytes(pieces[place])
        if most_bytes < 0:
            break
        kept.add(place)
    shown: list[Row] = []
    for place, piece in enumerate(pieces):
        if place in kept:
            shown.append(piece)
        elif not shown or shown[-1]["role"] != "cut":
            shown.append({"role": "cut", "text": "", "turn": piece["turn"]})
    return shown


def _bytes(value: object) -> int:
    return len(as_json(value).encode())
