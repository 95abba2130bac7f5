"""Forecasts: what the model will do, read from its activations and from the visible text."""
