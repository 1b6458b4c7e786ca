"""The `graphflow` command. NumPy and the applications are imported only by a command that runs, and not by `--help`."""

import atexit
import gc

from graphflow.apps.cli.interrupts import interruptible


def main() -> None:
    # Python would spend a fifth of a short command in searching its libraries for garbage, as they load and at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with interruptible():
        from graphflow.apps.cli.exits import run_command
        from graphflow.apps.cli.group import graphflow

        run_command(graphflow)
