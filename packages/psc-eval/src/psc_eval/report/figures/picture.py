"""One response's picture, for a notebook."""

from dataclasses import dataclass
from html import escape

from psc_eval.report.chapters.futures import FuturesChapter
from psc_eval.report.environment import render
from psc_eval.report.figures.figure import ReportFigure, styled
from psc_eval.report.figures.futures import response_figure

_VIEWER_BYTES = 400_000


@dataclass(frozen=True, repr=False)
class ResponsePicture(ReportFigure):
    """A response's figure. A notebook also gets the report's viewer, with its rollouts."""

    viewer: str
    """A whole HTML page."""

    def _repr_html_(self) -> str:
        # The frame keeps the viewer's styles and scripts apart from the notebook's.
        return (
            f"{super()._repr_html_()}<details><summary>Read its rollouts</summary>"
            '<iframe title="The rollouts" sandbox="allow-scripts" '
            f'style="width: 100%; height: 40em; border: 0" srcdoc="{escape(self.viewer)}">'
            "</iframe></details>"
        )


def response_picture(chapter: FuturesChapter) -> ResponsePicture:
    """Draw the response that a chapter features."""
    assert chapter.featured is not None
    with styled():
        drawn = response_figure(chapter)
    data = chapter.viewer([chapter.featured], _VIEWER_BYTES)
    viewer = render("response.html", title=f"Rollouts of {chapter.featured}", data=data)
    return ResponsePicture(drawn.name, drawn.caption, drawn.figure, drawn.data, viewer)
