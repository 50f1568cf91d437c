"""A dataset's images: listed, packed into WebDataset shards, and sampled into splits and shots."""
