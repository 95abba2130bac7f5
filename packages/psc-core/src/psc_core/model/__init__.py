"""The studied model as the rest of psc sees it, whichever package runs it."""
