"""Asking language models: for a bank of concepts, and for verdicts on a model's."""
