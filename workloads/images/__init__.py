"""Image files: finding them in folders, and decoding them to pixels."""
