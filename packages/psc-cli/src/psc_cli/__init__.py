"""The `psc` command."""
