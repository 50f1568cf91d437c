"""Tables of rows that may be larger than memory: reading them in chunks and batches, and spilling them to disk."""
