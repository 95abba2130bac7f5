"""The code that runs beside the weights.

With `--remote`, nnsight sends these modules to the host as source, along with every name that they
use. So they import only torch, nnsight, transformers and each other, and they take and return only
tensors and built-in containers.
"""
