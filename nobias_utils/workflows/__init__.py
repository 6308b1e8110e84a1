"""The complete operations that the command line, scripts and notebooks call."""
