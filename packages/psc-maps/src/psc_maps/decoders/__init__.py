"""The decoders that use a map, an autoencoder or a trained adapter."""
