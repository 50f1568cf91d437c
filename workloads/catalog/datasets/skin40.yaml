# The sizes are those that other people's loaders give.
title: SKIN-40
credit: A subset of SD-198 (Sun, Yang, Sun and Wang, 2016)
classes: 40
sizes: {train: 2000, test: 400}
images:
  layout: folder
  get: its 40 classes from SD-198 (https://doi.org/10.1007/978-3-319-46466-4_13) and arrange them as <split>/<class>/<image>, since no class list, split or bank of it is published
