"""Executing the notebooks and rendering the book."""
