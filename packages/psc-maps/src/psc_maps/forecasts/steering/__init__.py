"""The test of whether the model uses a forecast's direction, by pushing the stream along it."""
