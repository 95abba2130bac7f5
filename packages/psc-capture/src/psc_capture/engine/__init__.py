"""Has a model write, for corpora, ParaScopes and baselines alike. `generation` is the door.

A `Sequence` is one text being written. `sharing` finds what the prompts have in common, and the
`Scheduler` decides which sequences are in the batch. In `fast_loop`, the `Runner` makes two kinds
of pass, `prefill` and `decode`, through a `Network`: either `fused_llama` or `own_forward`. Keys
and values that many rows read stay in the `PromptCache`, once, and all others are in the
`RowCache`. A model that fails `fast_check` writes through `plain_runner`.

`generation`, `plain_runner`, `sampler`, `sequence` and `self_check` are sent to NDIF's host, so
they keep the rules that `psc_capture.tracing` states. The fast way runs only in this process.
"""
