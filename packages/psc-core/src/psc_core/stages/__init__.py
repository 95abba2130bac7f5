"""What a stage is, its door for the command line, and how its work is cut into parts."""
