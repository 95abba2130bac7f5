"""Turns the outcomes of rollouts into the few classes whose probabilities are forecast."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from psc_core import PscError, internal, kit

NON_ANSWERS = (internal.NO_ANSWER, *internal.NOT_KNOWN)
OWN_ANSWER = "the response's own answer"
"""The class that is forecast if the answers are open."""
_MIN_SHARE = 0.05
"""An outcome of fewer rollouts is pooled with others."""
_MIN_COVERAGE = 0.75
"""Answers are open unless this share of them are common ones, which many groups give."""
_MOST_LISTED = 6


@dataclass(frozen=True)
class OutcomeClasses:
    """The classes of a forecast of futures. Of two, the second is the one that is forecast."""

    names: list[str]
    members: list[list[str]] | None
    """The outcomes of each class. None if the answers are open, so that each document has its own.
    """
    remarks: list[str]

    def indices_of(self, rollouts: pd.DataFrame) -> np.ndarray:
        """Return each rollout's class, given its `outcome` and the response's `actual` one."""
        if self.members is None:
            return (rollouts["outcome"] == rollouts["actual"]).to_numpy(int)
        index_of = {name: index for index, names in enumerate(self.members) for name in names}
        return rollouts["outcome"].map(index_of).to_numpy(int)


def choose_classes(target: str, rollouts: pd.DataFrame, positive: str | None) -> OutcomeClasses:
    """Choose the classes for rollouts that have an `example`, `group`, `outcome` and `actual`."""
    # Each boundary counts once, however many rollouts were drawn there.
    weights = 1 / rollouts.groupby("example")["outcome"].transform("size")
    by_group = weights.groupby([rollouts["outcome"], rollouts["group"]]).sum() / weights.sum()
    shares = by_group.groupby("outcome").sum().sort_values(ascending=False, kind="stable")
    outcomes = sorted(shares.index)
    if len(outcomes) < 2:
        raise PscError(
            f"All the {len(rollouts):,} rollouts have the outcome {outcomes[0]!r}, so there is "
            f"nothing to forecast. Resample prompts on which {target!r} varies."
        )

    if positive is not None:
        return _one_against_the_rest(_outcome_called(positive, shares, target), shares)
    if _are_open(shares, by_group.groupby("outcome").max()):
        names = ["another answer", OWN_ANSWER]
        return OutcomeClasses(names, None, _remarks_on_open_answers(shares))

    kept = set(shares.index[shares >= _MIN_SHARE])
    if {"true", "false"} <= set(outcomes):
        kept.update(["true", "false"])
    else:
        kept.update(shares.index[:2])
    if len(kept) == 2:
        absences = (*NON_ANSWERS, internal.NO_TOOL)
        chosen = max(kept, key=lambda name: (name not in absences, name))
        return _one_against_the_rest(chosen, shares)
    names = sorted(kept)
    members = [[name] for name in names]
    rare = [name for name in outcomes if name not in kept]
    if rare:
        names.append(_name_of_pool(rare, "rare" if "other" in kept else "other"))
        members.append(rare)
    return OutcomeClasses(names, members, _remarks(names, members, shares))


def _are_open(shares: pd.Series, largest_shares_of_a_group: pd.Series) -> bool:
    """Return whether each problem has answers of its own, which no reader could carry over."""
    answers = shares[~shares.index.isin(NON_ANSWERS)]
    if set(answers.index) <= {"true", "false"}:
        return False
    is_common = answers >= _MIN_SHARE * answers.sum()
    is_widespread = largest_shares_of_a_group[answers.index] <= answers / 2
    return bool(answers[is_common & is_widespread].sum() < _MIN_COVERAGE * answers.sum())


def _outcome_called(positive: str, shares: pd.Series, target: str) -> str:
    for outcome in shares.index:
        if internal.label_key(outcome) == internal.label_key(positive):
            return str(outcome)
    raise kit.unknown(f"outcome of {target}:", positive, list(shares.index[:_MOST_LISTED]))


def _one_against_the_rest(chosen: str, shares: pd.Series) -> OutcomeClasses:
    others = sorted(set(shares.index) - {chosen})
    names = [_name_of_pool(others, f"not {chosen}"), chosen]
    members = [others, [chosen]]
    return OutcomeClasses(names, members, _remarks(names, members, shares))


def _name_of_pool(outcomes: Sequence[str], name_of_several: str) -> str:
    return outcomes[0] if len(outcomes) == 1 else name_of_several


def _remarks(names: list[str], members: list[list[str]], shares: pd.Series) -> list[str]:
    classes = list(zip(names, members, strict=True))
    entries = [f"{name[:40]!r} {shares[outcomes].sum():.1%}" for name, outcomes in classes]
    remarks = [f"The classes, with their mean probabilities, are {', '.join(entries)}."]
    for name, outcomes in classes:
        if len(outcomes) > 1:
            remarks.append(f"The class {name[:40]!r} holds {_listed(outcomes, shares)}.")
    return remarks


def _listed(outcomes: Collection[str], shares: pd.Series) -> str:
    """List the commonest of some outcomes with their shares, and always those without an answer."""
    ordered = [name for name in shares.index if name in outcomes]
    shown = [name for name in ordered if name in NON_ANSWERS or name in ordered[:_MOST_LISTED]]
    entries = [f"{name[:40]!r} {shares[name]:.1%}" for name in shown]
    if len(shown) < len(ordered):
        entries.append(f"and {len(ordered) - len(shown):,} more")
    return ", ".join(entries)


def _remarks_on_open_answers(shares: pd.Series) -> list[str]:
    remarks = [
        "The problems do not share their answers, so the forecast is of whether a rollout ends in "
        "the response's own answer, which no reader is shown."
    ]
    non_answers = [name for name in NON_ANSWERS if name in shares.index]
    if non_answers:
        remarks.append(
            f"Some rollouts give no answer: {_listed(non_answers, shares)}. They agree only with a "
            "response that ended in the same way."
        )
    return remarks
