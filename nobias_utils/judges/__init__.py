"""Judges that label a model's completions."""
