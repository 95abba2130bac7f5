"""Loads the studied model and runs it, here or on NDIF."""
