"""Documents as a model reads them: through its chat template, and as tokens."""
