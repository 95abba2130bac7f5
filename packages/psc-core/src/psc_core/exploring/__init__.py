"""Explores responses by hand: writes, edits and pushes them, and draws their futures."""
