"""The built-in importers: other programs' logs and layouts, as rows in psc's own layout."""
