"""How a command ends when it cannot go on."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer


def command(app: typer.Typer) -> Callable[[Callable[..., None]], object]:
    """A decorator that adds a command whose warnings and mistakes take one line each. Bugs keep their traceback."""
    return lambda function: app.command()(_handling_errors()(function))


@contextmanager
def _handling_errors() -> Iterator[None]:
    from cbm.errors import InputError, Unavailable

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    loggers = [logging.getLogger(package) for package in ("cbm", "search_spaces", "workloads", "orchestration")]
    for logger in loggers:
        logger.addHandler(handler)
    # `ray job stop` and a machine that shuts down send this, and it should end a run as tidily as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (InputError, Unavailable) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        print("\nStopped. Finished work is kept: the same command goes on from here.", file=sys.stderr)
        raise typer.Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, before)
        for logger in loggers:
            logger.removeHandler(handler)
