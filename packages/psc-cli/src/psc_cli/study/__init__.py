"""A study: its file, its presets, and the stages that it runs."""
