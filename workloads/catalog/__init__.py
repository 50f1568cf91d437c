"""The papers' twelve datasets by name. Importing this loads neither torch nor any image."""

from workloads.catalog.schema import Entry, entries

__all__ = ["Entry", "entries"]
