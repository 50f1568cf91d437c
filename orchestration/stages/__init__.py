"""The stages of a study. Each can `run` its part of a plan, and most can `describe` it for `cbmlab plan`."""
