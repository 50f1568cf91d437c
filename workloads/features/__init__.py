"""Computing features from shards, storing them, and reading them back."""
