"""What everything else builds on: errors, settings, the terminal and devices."""
