"""Keeps the checkpoints of earlier releases comparable with today's."""

UNRECORDED_FIT_OPTIONS = {"oracle": {"hints": 0}}
"""By decoder, what a checkpoint was fitted with if it is older than one of these options."""
