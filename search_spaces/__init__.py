"""The study schema, search spaces, the loading of plug-ins, and the ready studies."""

__all__: list[str] = []
