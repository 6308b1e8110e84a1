"""Stereotypes against their majority-group counterparts."""
