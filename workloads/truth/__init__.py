"""Concept labels and the places of parts: read, joined to a dataset's images, and stored."""
