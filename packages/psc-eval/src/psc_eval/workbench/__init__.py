"""`psc serve`: one page on loopback, from which a loaded model's responses are explored."""
