"""Texts as tokens, and the boundaries among them."""
