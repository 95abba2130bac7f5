"""Draws a branch's rollouts in small batches, and keeps their shares up to date."""

from collections.abc import Iterator
from math import inf
from typing import Any

from psc_core.base.missing_package import not_installed
from psc_core.contracts.rollouts import RolloutDrawer
from psc_core.curves.curve import outcome_curve
from psc_core.exploring.branch import Branch, BranchUnit, PlacedPush, RolloutSet, Share, Update
from psc_core.exploring.live import LiveBranch
from psc_core.io.digests import derive_seed
from psc_core.model.cursor import Cursor
from psc_core.model.sampling import Sampling
from psc_core.registry.installed import plugins
from psc_core.store.example import Example
from psc_core.store.futures import NEXT_UNIT, NOT_KNOWN

_BATCH = 8
"""On a CPU, a step of eight rows takes about twice as long as a step of one."""


def drawer_class() -> Any:
    """psc-maps's `RolloutDrawer`."""
    if not plugins().of_kind("rollout"):
        raise not_installed("Drawing rollouts", "psc-maps")
    return plugins().find("rollout", "live").load()


def open_drawer(cursor: Cursor, outcome: str) -> RolloutDrawer:
    return drawer_class()(cursor, outcome)


def tokens_left(branch: Branch, written: int, usual: int) -> int:
    """What a branch's limit leaves after so many tokens. Past the limit, it is the `usual`."""
    return branch.limit - written if written < branch.limit else usual


def roll_out(
    live: LiveBranch,
    drawer: RolloutDrawer,
    only_unit: int | None,
    asked: RolloutSet,
    samples: int,
    seed: int,
) -> Iterator[Update]:
    """Bring one unit or all up to so many rollouts like those `asked`, a batch each in turn."""
    branch = live.branch
    examples = live.examples()
    seed = _own_seed(seed, branch, asked)
    units = {
        index: unit
        for index, unit in enumerate(branch.units)
        if only_unit in (None, index) and unit.written in examples
    }
    total = sum(max(0, samples - len(_set_at(unit, asked).samples)) for unit in units.values())
    done = 0
    while done < total:
        done_before = done
        for index, unit in units.items():
            rollouts = _set_at(unit, asked)
            numbers = range(len(rollouts.samples), samples)[:_BATCH]
            if not numbers:
                continue
            usual = live.setup.sampling.max_new_tokens
            sampling = Sampling(
                max_new_tokens=asked.max_new_tokens or tokens_left(branch, unit.written, usual),
                division=live.setup.division,
                **branch.sampling,  # type: ignore[arg-type]
            )
            transplants = live.transplants(_pushes_for(branch, unit, asked))
            drawn = drawer.draw(examples[unit.written], numbers, seed, sampling, transplants)
            if not rollouts.samples:
                unit.rollouts.append(rollouts)
            rollouts.samples += drawn
            _estimate(branch, drawer, examples, asked)
            done += len(drawn)
            yield Update(kind="rollouts", branch=branch.id, unit=index, done=done, total=total)
        if done == done_before:  # Another call has drawn the rest.
            return


def _own_seed(seed: int, branch: Branch, asked: RolloutSet) -> int:
    """A first branch has the seed of `psc resample`. Any other branch or push has its own.

    `compare_rollouts` needs independent sets. With the same random numbers, a change that only
    swaps the ranks of two nearly equal tokens would swap the outcome of almost every rollout.
    """
    if asked.push:
        return derive_seed(seed, branch.id, asked.push.model_dump_json())
    return seed if branch.parent is None else derive_seed(seed, branch.id)


def _set_at(unit: BranchUnit, asked: RolloutSet) -> RolloutSet:
    """A unit's rollouts like those that are asked. If it has none, an empty set that is not its."""
    for rollouts in unit.rollouts:
        if rollouts.question == asked.question:
            return rollouts
    return RolloutSet(outcome=asked.outcome, push=asked.push, max_new_tokens=asked.max_new_tokens)


def _pushes_for(branch: Branch, unit: BranchUnit, asked: RolloutSet) -> list[PlacedPush]:
    if asked.push is None:
        return [push for push in branch.pushes if push.written <= unit.written]
    earlier = [push for push in branch.pushes if push.written < unit.written]
    return [*earlier, PlacedPush(**asked.push.model_dump(), written=unit.written)]


def estimate_all(live: LiveBranch) -> None:
    """Estimate every share of a branch again, since its own outcome may have changed."""
    sets = {rollouts.question: rollouts for unit in live.branch.units for rollouts in unit.rollouts}
    examples = live.examples() if sets else {}
    for asked in sets.values():
        _estimate(live.branch, open_drawer(live.setup.cursor, asked.outcome), examples, asked)


def _estimate(
    branch: Branch, drawer: RolloutDrawer, examples: dict[int, Example], asked: RolloutSet
) -> None:
    """Give each set of one question the shares that `psc resample` would."""
    if asked.outcome == NEXT_UNIT:
        return
    known = {unit.written: unit for unit in branch.units}
    units = [known.get(written) or BranchUnit(written=written) for written in examples]
    sets = [_set_at(unit, asked) for unit in units]
    counts = drawer.count(list(examples.values()), [rollouts.samples for rollouts in sets])
    for index, (row, unit) in enumerate(zip(counts.boundaries, units, strict=True)):
        # Pooling across an edit or a push would shrink the very change that it is made to show.
        # A push may have removed its own boundary, by making the unit before it go on.
        next_boundary = units[index + 1].written if index + 1 < len(units) else inf
        precedes_push = any(unit.written < push.written <= next_boundary for push in branch.pushes)
        if unit.by_hand or precedes_push or asked.push:
            row["settles"] = True
        is_known = asked.push is None and row["actual"] not in NOT_KNOWN
        sets[index].actual = row["actual"] if is_known else None

    remaining_sets = iter(sets)
    for stretch in counts.stretches():
        of_stretch = [next(remaining_sets) for _ in stretch.boundaries]
        if not stretch.counts.any():
            continue
        curve = outcome_curve(stretch.counts)
        for row_index, rollouts in enumerate(of_stretch):
            rollouts.shares = [
                Share(
                    outcome=outcome,
                    count=stretch.counts[row_index, column].item(),
                    probability=curve.probability[row_index, column].item(),
                    low=curve.low[row_index, column].item(),
                    high=curve.high[row_index, column].item(),
                )
                for column, outcome in enumerate(counts.outcomes)
            ]
