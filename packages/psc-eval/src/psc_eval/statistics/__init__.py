"""Means, paired differences and their intervals."""
