"""Turns a study file into steps, and runs them."""
