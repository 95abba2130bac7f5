"""Keeps the predictions and checkpoints of earlier releases comparable with today's."""

from psc_core.store.manifest import Manifest

UNRECORDED_FIT_OPTIONS = {"oracle": {"hints": 0}}
"""By decoder, what a checkpoint was fitted with if it is older than one of these options."""


def limits_without_groups(manifest: Manifest) -> bool:
    """Return whether an earlier release began the store, whose `--limit` ignored the groups.

    Its decoders must all get the same examples, whichever release runs them.
    """
    return "keeps_cut_units" not in manifest.model_fields_set
