"""Figures, computed sentences, executed notebooks and the book."""
