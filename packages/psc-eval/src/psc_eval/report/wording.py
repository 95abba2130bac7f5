"""Numbers as a table or a sentence gives them."""

import re
from collections.abc import Iterable

from psc_eval.findings.decoders import Worth
from psc_eval.statistics.estimate import Estimate

_NO_INTERVAL = "too few groups for an interval"
_IN_HUB_CACHE = re.compile(r"models--([^/]+)/snapshots/[0-9a-f]{40}/?$")


def number(value: float | None, scale: float | None = None) -> str:
    """Format a value with the decimals that suit its size, or that of `scale`.

    One that is rounded to zero has no sign.
    """
    if value is None:
        return "-"
    size = abs(value if scale is None else scale)
    for least, decimals in ((100, 0), (10, 1), (2, 2)):
        if size >= least:
            return f"{value:z.{decimals}f}"
    return f"{value:z.3f}"


def in_brackets(estimate: Estimate | None) -> str:
    """Format an estimate for a table, such as `0.342 [0.310, 0.375]`."""
    if estimate is None:
        return "-"
    if estimate.ci_low is None:
        return number(estimate.value)
    low = number(estimate.ci_low, estimate.value)
    high = number(estimate.ci_high, estimate.value)
    return f"{number(estimate.value)} [{low}, {high}]"


def with_interval(estimate: Estimate) -> str:
    """Format an estimate for a sentence, such as `0.34 (95% interval 0.31 to 0.38)`."""
    return f"{_value(estimate)} ({_interval(estimate)})"


def evidence(contrast: Estimate, noun: str) -> str:
    """Format a contrast as an aside: `(+0.04, 95% interval -0.01 to 0.09, 63 paragraphs)`."""
    return f"({_value(contrast)}, {_interval(contrast)}, {counted(contrast.n, noun)})"


def _value(estimate: Estimate) -> str:
    return short(estimate.value or 0, "+" if estimate.statistic in ("difference", "chosen") else "")


def _interval(estimate: Estimate) -> str:
    if estimate.ci_low is None or estimate.ci_high is None:
        return _NO_INTERVAL
    decimals = max(_decimals(estimate.ci_low), _decimals(estimate.ci_high))
    low = _with_decimals(estimate.ci_low, decimals)
    high = _with_decimals(estimate.ci_high, decimals)
    return f"95% interval {low} to {high}"


def short(value: float, sign: str = "") -> str:
    """Format a value for a sentence: with two decimals, or more if it is small."""
    return _with_decimals(value, _decimals(value), sign)


def _decimals(value: float) -> int:
    if 0 < abs(value) < 0.0005:
        return 4
    if 0 < abs(value) < 0.02:
        return 3
    return 2


def _with_decimals(value: float, decimals: int, sign: str = "") -> str:
    if value == 0:
        return f"{0:.{decimals}f}"
    if round(value, decimals) == 0:  # It must show on which side of 0 it lies.
        return f"{value:{sign}.1g}"
    return f"{value:{sign}.{decimals}f}"


def tokens_in_brackets(worth: Worth | None) -> str:
    """Format cheat tokens for a table, such as `9.1 [7.0, 10+]`."""
    if worth is None:
        return ""
    value, *ends = _token_counts(worth, top_format="{}+", bottom_format="<{}")
    return f"{value} [{', '.join(ends)}]" if ends else value


def tokens_in_words(worth: Worth) -> tuple[str, str]:
    """Format cheat tokens and their interval for a sentence."""
    value, *ends = _token_counts(worth, top_format="{} or more", bottom_format="{} or fewer")
    return value, f"95% interval {' to '.join(ends)}" if ends else _NO_INTERVAL


def _token_counts(worth: Worth, top_format: str, bottom_format: str) -> list[str]:
    """Format the value and any interval. At an end of the scale, a count is only a bound."""
    counts = []
    for count in (worth.tokens.value, worth.tokens.ci_low, worth.tokens.ci_high):
        if count is None:
            continue
        if count >= worth.most:
            counts.append(top_format.format(worth.most))
        elif worth.least > 0 and count <= worth.least:
            counts.append(bottom_format.format(worth.least))
        else:
            counts.append(f"{count:z.1f}")
    return counts


def model_name(name: str, brief: bool = False) -> str:
    """Return a model's name, also if it was loaded from the hub's cache, whose paths end in a hash.

    In brief, it is without its owner or its folder.
    """
    if cached := _IN_HUB_CACHE.search(name):
        name = cached[1].replace("--", "/")
    return name.rstrip("/").rpartition("/")[2] if brief else name


def model_size(parameters: int) -> str:
    """Format a number of parameters, such as `135M` or `1.7B`."""
    rounded = float(f"{parameters:.3g}")
    for least, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= least:
            return f"{rounded / least:g}{suffix}"
    return str(parameters)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def span(counts: list[int]) -> str:
    """Format the range of some counts, such as `40` or `38 to 40`."""
    if not counts:
        return ""
    if min(counts) == max(counts):
        return f"{counts[0]:,}"
    return f"{min(counts):,} to {max(counts):,}"


def listed(words: list[str]) -> str:
    """Join words as in `a, b and c`."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def sentences(parts: Iterable[str]) -> str:
    """Join the parts that are not empty."""
    return " ".join(part for part in parts if part)
