"""Runs a list of steps, whichever stages they are. Studies and probes are such lists."""
