"""Asking language models to write a bank of concepts, or to judge a trained model's concepts."""
