"""Turns the counts of rollouts' outcomes into curves, effects and further draws."""
