"""Measuring and explaining a fitted model."""
