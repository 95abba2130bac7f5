"""The readers of text and activations, and the cross-validated fit that all of them get."""
