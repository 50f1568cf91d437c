"""Listing a user's images from folders, tables or WebDataset shards."""
