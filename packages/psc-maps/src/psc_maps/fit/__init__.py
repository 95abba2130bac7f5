"""Fits a map on a store: by ridge, by Adam, or through the studied model."""
