"""Mirroring a study's records into MLflow, and serving its UI."""
