"""The numbers that maps and forecasts are fitted on: activations, and the visible text embedded."""
