"""The `graphflow` command. NumPy and the applications are imported only by a command that runs, and not by `--help`."""

from graphflow.apps.cli.interrupts import interruptible


def main() -> None:
    with interruptible():
        from graphflow.apps.cli.exits import run_command
        from graphflow.apps.cli.group import graphflow

        run_command(graphflow)
