"""The entry point of `matrix-ipu-calc`."""

from graphflow.apps.cli.interrupts import interruptible


def main() -> None:
    with interruptible():
        from graphflow.apps.cli.exits import run_command
        from graphflow.apps.cli.experiments import matrix_ipu_calc

        run_command(matrix_ipu_calc)
