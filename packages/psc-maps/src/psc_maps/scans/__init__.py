"""`psc scan`: a saved forecast, applied to new transcripts."""
