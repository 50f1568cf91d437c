"""The study file: its keys, their limits, and the errors for values that break them."""
