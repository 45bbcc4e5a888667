"""The default method: its power, its level and its intervals."""
