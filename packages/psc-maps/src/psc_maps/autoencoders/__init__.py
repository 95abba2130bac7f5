"""Text autoencoders: a paragraph to a vector, and back."""
