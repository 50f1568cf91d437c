"""`grounded-cbm`, which is cbmlab's own method for concepts that are true of the image."""
