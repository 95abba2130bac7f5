"""The question of `psc forecast --futures`: how the outcomes are distributed at each boundary."""

from itertools import chain

import numpy as np
import pandas as pd

from psc_core import Futures, Store, internal
from psc_maps.forecasts.futures.distributions import count_classes, read_boundaries, shares_of
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.question import Question
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.splitting import left_out, split_examples
from psc_maps.forecasts.target import HoldOut
from psc_maps.forecasts.within import within_label
from psc_maps.outcomes.named import find_outcome

_MAX_SHARE_OF_VIEW = 0.5
"""If more of a store was resampled, the opponents read all of it, which serves other runs too."""


def resampled_part(store: Store, futures: Futures) -> Store:
    """Return the store with its cut units, and without the other documents if those are many."""
    store = store.with_cut_units()
    boundaries = read_boundaries(futures)
    if len(boundaries) > _MAX_SHARE_OF_VIEW * len(store.rows(["row"])):
        return store
    return store.limited_to(set(boundaries["document"]))


def read_futures_question(settings: FitForecast) -> Question:
    """Count the rollouts at the store's boundaries, and refuse counts that are too scant."""
    futures = settings.futures_folder
    store = resampled_part(Store(settings.store), futures)
    source = LabelledStore(store, settings.labels)
    hold_out = HoldOut(settings.hold_out, source.schema.names)
    within = within_label(settings.within, None, source.schema.names)
    examples = pd.Index(store.rows(["example"])["example"].to_numpy())
    boundaries = read_boundaries(futures).reindex(examples)
    distributions = count_classes(futures, examples, settings.positive)

    is_resampled = boundaries["written"].notna().to_numpy()
    has_rollouts = distributions.counts.sum(1) > 0
    remarks = [*store.manifest.remarks, *source.remarks, *distributions.classes.remarks]
    remarks += left_out(~has_rollouts[is_resampled], "have no rollout")
    is_held_out = [False] * len(examples)
    if settings.hold_out:
        all_examples = chain.from_iterable(source.documents())
        is_held_out = [hold_out.includes(example) for example in all_examples]
        hold_out.require_met(len(examples))
    usable, splitting = split_examples(settings, store, has_rollouts, is_held_out, remarks)

    distributions = distributions.limited_to(usable)
    shares = shares_of(distributions.counts)
    leak = internal.find_leak(store)
    outcome = find_outcome(futures.outcome)
    question = Question(
        source=source,
        target=futures.outcome,
        is_outcome=True,
        is_graded=bool(outcome and outcome.is_graded),
        classes=distributions.classes.names,
        within=within,
        indices=np.flatnonzero(usable),
        truths=shares[:, 0] if shares.shape[1] == 1 else shares.argmax(1).astype(float),
        ahead=np.full(usable.sum(), np.nan),
        written=boundaries["written"].to_numpy()[usable].astype(int),
        distributions=distributions,
        splitting=splitting,
        is_held_out=bool(settings.hold_out),
        withheld={"all": leak} if leak else {},
        remarks=remarks,
    )
    question.require_answerable()
    return question
