"""The contest: whether the activations tell more of the next unit than the text and its readers."""
