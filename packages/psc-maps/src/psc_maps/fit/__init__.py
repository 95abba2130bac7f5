"""The ways to fit a map."""
