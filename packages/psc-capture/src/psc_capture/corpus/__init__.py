"""Has a model write prompts and responses."""
