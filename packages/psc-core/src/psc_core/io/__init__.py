"""Reads and writes tables, tensors and their provenance, and reaches servers and the hub."""
