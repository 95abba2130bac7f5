"""Continues responses from their boundaries, to see where else they could have gone."""
