"""Object detectors, for the methods that need boxes or regions."""
