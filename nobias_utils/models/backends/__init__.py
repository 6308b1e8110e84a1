"""Implementations of `models.protocol.Model`."""
