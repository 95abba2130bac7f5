"""The files that stages hand to each other: stores, predictions, forecasts and checkpoints."""
