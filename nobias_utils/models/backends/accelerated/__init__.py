"""Faster forward passes for common architectures."""
