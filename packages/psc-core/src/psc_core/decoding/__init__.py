"""From activations to guesses: over a store, or live as the model writes."""
