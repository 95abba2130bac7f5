"""Captures the opponents of a store: an untrained model and a peer, on the visible text."""
