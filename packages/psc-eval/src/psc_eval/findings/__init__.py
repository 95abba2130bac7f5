"""From estimates and contrasts to findings: the answer to each question, as data."""
