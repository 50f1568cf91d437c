"""From a study file to a plan: its cells, and the work that the home still lacks."""
