"""The results in DuckDB: what goes in, and how it is read."""
