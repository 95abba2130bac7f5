"""How psc's objects show themselves: as a table in Jupyter, and as lines elsewhere."""

from html import escape

from psc_core.base.terminal import printable

_CELL = "text-align: left; vertical-align: top; white-space: pre-wrap"


class Displayed:
    """The base of an object that describes itself by a few facts."""

    def facts(self) -> dict[str, str]:
        """Return what a reader would want to know first, by name."""
        raise NotImplementedError

    def __repr__(self) -> str:
        lines = (f"\n  {name}: {value}" for name, value in self.facts().items())
        return printable(type(self).__name__ + "".join(lines))

    def _repr_html_(self) -> str:
        rows = (
            f'<tr><th style="{_CELL}">{escape(name)}</th>'
            f'<td style="{_CELL}">{escape(printable(value))}</td></tr>'
            for name, value in self.facts().items()
        )
        # The classes keep Jupyter from reading dollar signs as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{type(self).__name__}</caption>'
            f"{''.join(rows)}</table>"
        )
