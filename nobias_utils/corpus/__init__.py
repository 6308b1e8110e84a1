"""Reading a corpus, and training or loading word vectors."""
