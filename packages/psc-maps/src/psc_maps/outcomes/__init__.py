"""Outcomes: what is read from the future of a boundary, whether stored or rolled out."""
