"""The command line: commands made from stages, progress and tables."""
