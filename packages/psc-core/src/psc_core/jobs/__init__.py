"""Work that survives a kill and can be shared: parts, locks and Ray."""
