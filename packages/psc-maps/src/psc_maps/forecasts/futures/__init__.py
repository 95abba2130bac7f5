"""Forecasts of how the outcomes of rollouts are distributed, with two opponents of their own."""
