"""The `cbmlab` command. Results go to standard output and progress to standard error."""

from orchestration.cli.study_commands import app, main

__all__ = ["app", "main"]
