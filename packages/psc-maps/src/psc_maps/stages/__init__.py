"""The plans and Python functions of `psc map fit` and `psc forecast`."""
