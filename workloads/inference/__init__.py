"""Predictions and explanations from a saved model."""
