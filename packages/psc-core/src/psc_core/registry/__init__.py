"""Finds plugins, and builds what they register."""
