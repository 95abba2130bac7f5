"""Brings what math-verify has parsed into one form. It runs in math-verify's process alone."""

from typing import Any

import sympy
from sympy.core.relational import Relational
from sympy.functions.elementary.trigonometric import TrigonometricFunction

_LONGEST = 300
"""A form of more characters than this, such as an expanded power, is of no use as a name."""


def members_in_latex(parsed: Any) -> list[str] | None:
    """Return the simplest form of each member of a set, or that of any other answer alone."""
    members = parsed.args if isinstance(parsed, sympy.FiniteSet) else [parsed]
    forms = [_simplest(member) for member in members]
    # 1/0 and 2/0 are not one answer.
    if any(form.has(sympy.zoo, sympy.nan) for form in forms):
        return None
    spellings = [str(form) if _is_fraction(form) else _latex(form) for form in forms]
    return spellings if sum(map(len, spellings)) <= _LONGEST else None


def _is_fraction(form: Any) -> bool:
    return isinstance(form, sympy.Rational)


def _latex(form: Any) -> str:
    latex = sympy.latex(form).replace(r"\left", "").replace(r"\right", "").replace(r"\ ", " ")
    return " ".join(latex.split()).replace("( ", "(")


def _simplest(parsed: Any) -> Any:
    if isinstance(parsed, sympy.MatrixBase):
        return parsed.applyfunc(_simplest)
    if isinstance(parsed, Relational):
        # Evaluated, every true statement would be the same answer.
        sides = _simplest(parsed.lhs), _simplest(parsed.rhs)
        return parsed.func(*sides, evaluate=False).canonical
    if isinstance(parsed, sympy.Expr):
        return _simplest_expression(parsed)
    if parsed.args and isinstance(parsed, sympy.Tuple | sympy.Set):
        return parsed.func(*map(_simplest, parsed.args))
    return parsed


def _simplest_expression(expression: Any) -> Any:
    exact = {number: sympy.Rational(str(number)) for number in expression.atoms(sympy.Float)}
    expression = expression.xreplace(exact).doit()
    if expression.is_Atom:
        return expression
    if expression.has(TrigonometricFunction):
        expression = sympy.trigsimp(expression)
    expression = sympy.expand(sympy.radsimp(expression, symbolic=False))
    return sympy.cancel(expression) if expression.free_symbols else expression
