"""Errors, hashing, paths, progress and executors, which every other package may import."""
