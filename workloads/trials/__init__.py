"""One fit of one method: its inputs, its record and its saved model."""
