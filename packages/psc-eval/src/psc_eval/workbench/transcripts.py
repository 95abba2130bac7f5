"""The stored transcripts on offer, which the page knows by their places in one list."""

from typing import Any

from psc_core import Explorer, Transcript
from psc_eval.report.excerpts import label_text, one_line
from psc_eval.workbench.limits import RefusedError

_PAGE_SIZE = 20
_EXCERPT_CHARACTERS = 200


class TranscriptList:
    """Any thread may use it."""

    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self._all = explorer.transcripts(limit=None)
        self.has_labels = any(transcript.labels for transcript in self._all)

    def __len__(self) -> int:
        return len(self._all)

    def at(self, place: int) -> Transcript:
        if place >= len(self._all):
            raise RefusedError(404, "There is no such transcript.")
        return self._all[place]

    def find(self, search: str, offset: int) -> dict[str, Any]:
        """Return one page of the transcripts that have all the words of a search."""
        places = list(range(len(self._all)))
        for word in set(search.split()):
            ids = {transcript.id for transcript in self._explorer.transcripts(word, limit=None)}
            places = [place for place in places if self._all[place].id in ids]
            if not places:
                break
        shown = places[offset : offset + _PAGE_SIZE]
        return {"total": len(places), "transcripts": [self._view(place) for place in shown]}

    def _view(self, place: int) -> dict[str, Any]:
        transcript = self._all[place]
        return {
            "id": place,
            "name": transcript.id,
            "prompt": one_line(transcript.prompt, _EXCERPT_CHARACTERS),
            "response": one_line(transcript.start, _EXCERPT_CHARACTERS),
            "labels": labels_view(transcript.labels),
        }


def labels_view(labels: dict[str, Any]) -> dict[str, str]:
    """Return the labels that have a value, as the report spells them."""
    return {name: label_text(value) for name, value in labels.items() if value is not None}
