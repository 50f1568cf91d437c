"""A stored study as Python objects, for notebooks and for the commands that take STUDY/ROW."""
