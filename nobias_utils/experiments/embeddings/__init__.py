"""The nearest neighbours of identity terms in a word embedding."""
