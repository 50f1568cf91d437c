"""Values: the study schema, each method's default space, and the ready studies."""

__all__: list[str] = []
