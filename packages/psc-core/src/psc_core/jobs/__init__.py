"""Work that survives a kill and can be shared: parts, locks, devices and Ray."""
