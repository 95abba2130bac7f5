"""The files through which the packages meet."""
