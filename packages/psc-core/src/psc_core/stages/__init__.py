"""What a stage is, how it becomes a command, and how its work is cut into parts."""
