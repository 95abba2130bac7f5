"""A model's files, and how its weights are loaded and placed."""
