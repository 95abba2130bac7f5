"""Turns a user's table into documents, with their messages, groups and labels."""
