"""Has a model write, for corpora, ParaScopes and baselines alike. Read it in this order.

1. What is asked for. `generation` is the entry point. It makes a `sequence` of each job, and has
   the `sampler` turn logits into tokens.
2. The plain way. `plain_runner` gets those logits from transformers' `generate`, for any model.
3. The fast way. `sharing` sorts the prompts by what they have in common, the `scheduler` decides
   which are in the batch, and the `runner` makes two kinds of pass: `prefill` and `decode`.
   Capture uses the same prefill, through `reading`. So does `kept_text`, which keeps one text's
   cache between calls, for a response that is watched and edited.
4. Attention. Of the two `caches`, one keeps the prompts' keys and values once for all rows, and is
   read by `tiled_attention`. The other keeps what only one row sees, and is read by
   `paged_attention`. The arithmetic of both is in `attention`.
5. The rest of a pass is a `network`: `fused_llama`, or else the model's `own_forward`.
   On a GPU, `cuda_graphs` replays a step.
6. Which way a model may take is proved when it is loaded, by `fast_check` and `self_check`.

The fast way is continuous batching with a prefix cache and paged attention. These are its words:

- A *row* is a sequence's place in the batch.
- An *entry* is a prompt, with how much of it the neighbours in sorted order share.
- A *column* holds one token's keys and values in the prompt cache, as a slot does in vLLM. A prompt
  is known there by the tensor of its columns, and prompts that start alike share the first ones.
- A *page* holds those of a few tokens of one row, in the row cache.
- A *tile* is a run of queries with the columns that they attend to in one matrix product.

The files of 1 and 2, and `self_check`, are sent to NDIF's host, so they keep the rules that
`psc_capture.tracing` states. The fast way runs only in this process.
"""
