"""Planning, scoring and storing experiments."""
