"""Reads and overwrites a model's residual stream, wherever the weights are.

With `--remote`, nnsight sends this package and `engine` to NDIF's host as source, along with every
name that they use. That sets three rules for both:

- They import only torch, nnsight, transformers and each other.
- Their records are `TypedDict`s, built as plain dicts. The methods of a dataclass or a named tuple
  have no source, and would travel as bytecode that only one version of Python can run.
- They reach the model only through a trace, and read nothing that holds a cache. The host runs them
  in a process without weights, where what they read is a copy that is then written back.

A *depth* counts the blocks that the stream has passed, so depth 0 is the first block's input. A
*site* is a place in psc-core's `all_sites`: twice the depth, and odd after a block's attention.
"""
