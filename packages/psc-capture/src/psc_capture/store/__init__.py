"""Captures a corpus into a store."""
