"""The stages of a study, each of which can describe its work and carry it out."""
