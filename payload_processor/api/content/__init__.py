"""What a model reads and writes, in words that are the same for every API."""
