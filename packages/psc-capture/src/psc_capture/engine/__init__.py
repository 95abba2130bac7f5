"""Has a model write, for corpora, ParaScopes and baselines alike. `generation` has the loop.

A `Sequence` is one text being written. The `Scheduler` decides which sequences are in the batch,
the `Runner` makes the forward passes, and the `KVCache` holds their keys and values.

This package is sent to NDIF's host, so it keeps the rules that `psc_capture.tracing` states.
"""
