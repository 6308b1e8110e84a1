"""Harmful completions of sentences about a person."""
