"""Image-text encoders, through open_clip."""
