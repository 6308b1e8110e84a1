"""Bundled, downloaded and users' stimuli, loaded as DataFrames."""
