"""CoAt-CBM, which gives each concept its own attention over an image."""
