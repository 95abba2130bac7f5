"""Has a model write, for corpora, ParaScopes and baselines alike. `generation` has the loop.

A `Sequence` is one text being written. `sharing` finds what the prompts have in common, and the
`Scheduler` decides which sequences are in the batch. The `Runner` makes two kinds of pass,
`prefill` and `decode`, through a `Network`: either `fused_llama` or `own_forward`. Keys and values
that many rows read stay in the `PromptCache`, once, and all others are in the `RowCache`. A model
that can take none of this writes through `plain_runner`.

This package is sent to NDIF's host, so it keeps the rules that `psc_capture.tracing` states. Only
the plain runner runs there, so the others may reach a model without a trace.
"""
