"""A fitted map: its networks and its file."""
