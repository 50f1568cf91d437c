"""Opening a home that an earlier release wrote. Each module covers one difference, and names its callers."""
