"""Optimisation problems that several methods solve, with no knowledge of concepts."""
