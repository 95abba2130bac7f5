"""Grades a response against a gold answer, for the target `correct:LABEL`."""
