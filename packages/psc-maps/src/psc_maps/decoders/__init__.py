"""The decoders that use a map."""
