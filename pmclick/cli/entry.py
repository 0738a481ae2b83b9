"""Running a command: its exit status, and one line for whatever goes wrong."""

import gc
import sys
import warnings
from collections.abc import Sequence

import typer

from pmclick.cli.app import app
from pmclick.cli.interrupts import stop_on_signals
from pmclick.cli.messages import say, with_flags


def main() -> None:
    """Run the process's command line, and exit."""
    stop_on_signals()
    gc.set_threshold(200_000)  # importing and tracing make many objects, and little garbage
    status = run(sys.argv[1:])
    gc.freeze()  # or Python would search all of JAX's objects for garbage as it exits
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"warning: {with_flags(str(message))}")
        try:
            return app(arguments or ["--help"], prog_name="pmclick", standalone_mode=False) or 0
        except typer.TyperException as error:
            problem, status = error.format_message(), error.exit_code
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            problem, status = f"{where}{error.strerror or error}", 1
        except ValueError as error:
            problem, status = with_flags(str(error)), 1
        except MemoryError:
            problem, status = "Out of memory. Use a shorter log, or a simpler model.", 1
    say(f"error: {problem}")
    return status
