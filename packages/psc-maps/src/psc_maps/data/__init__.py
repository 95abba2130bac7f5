"""A store as the inputs and targets of a map."""
