"""Concept banks: reading them, joining them to classes, and checking them."""
