"""Finds a response's final answer, and spells it or grades it against a gold answer."""
