"""Keeps the predictions of earlier releases comparable with those that are added to them."""

from psc_core.store.manifest import Manifest


def limits_without_groups(manifest: Manifest) -> bool:
    """Return whether an earlier release began the store, whose `--limit` ignored the groups.

    Its decoders must all get the same examples, whichever release runs them.
    """
    return "keeps_cut_units" not in manifest.model_fields_set
