"""What the tests of the `Explorer` share."""

from psc_core import Store


def finish(*jobs):
    """Run some long work to its end, and return its updates."""
    return [update for job in jobs for update in job]


def examples_by_document(store: Store):
    """Each document's examples, with that of a cut unit."""
    store = store.with_cut_units()
    documents = {}
    for shard in store.shards:
        for example in store.examples(shard):
            documents.setdefault(example.document, []).append(example)
    return documents


def values(branch, name="bad"):
    return [unit.forecasts[name].value for unit in branch.units]
