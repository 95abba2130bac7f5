"""Transcripts, their sections and units, the boundaries between those, and the carrier."""
