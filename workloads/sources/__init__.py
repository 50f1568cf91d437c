"""Listing a user's images from folders, tables, lists, Parquet files or WebDataset shards."""
