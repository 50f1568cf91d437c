"""A study's cells, their trials so far, and which fit runs next. Nothing here knows Ray."""
