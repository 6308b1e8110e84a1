"""Local models, loaded with transformers."""
