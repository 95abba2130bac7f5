"""The code that runs near the model.

With `--remote`, nnsight sends these modules to the host as source, along with every name that they
use. So they import only torch, nnsight, transformers and each other, and they take and return only
tensors and built-in containers.

NDIF runs them in a process that has no weights. They may reach the model only through a trace, and
what they read there is a copy, which is then written back. So they read nothing that holds a cache.
"""
