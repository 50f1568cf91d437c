"""Where encoding and fits run: on Ray, or in this process."""
