"""What a plugin implements and is handed: models, decoders, autoencoders, scorers and stages."""
