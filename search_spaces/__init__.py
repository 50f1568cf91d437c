"""The study schema, each method's default search space, and the ready studies."""

__all__: list[str] = []
