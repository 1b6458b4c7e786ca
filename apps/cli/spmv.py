"""`graphflow spmv`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click
import numpy as np

from graphflow.apps.cli import terminal
from graphflow.apps.cli.options import MATRIX_HELP, choice, loaded, matrix_options

if TYPE_CHECKING:
    from graphflow.apps.spmv import SpmvResult


@click.command(epilog=MATRIX_HELP)
@click.option(
    "-r", "--rounds", type=click.IntRange(0, 2**62), default=1, show_default=True, metavar="N", help="Rounds."
)
@click.option("--vector", metavar="FILE", help="The first x: .npy, .mtx or text.  [default: all ones]")
@click.option("--dtype", type=choice("float32", "float64"), default="float32", show_default=True)
@click.option("--normalize", is_flag=True, help="Power iteration: scale x to unit length each round.")
@click.option("--partition", type=choice("auto", "rows", "grid", "metis"), default="auto", show_default=True)
@click.option("--verify", is_flag=True, help="Check every round against SciPy.")
@matrix_options
def spmv(
    source: str,
    rounds: int,
    vector: str | None,
    dtype: str,
    normalize: bool,
    partition: str,
    verify: bool,
    output: str | None,
    as_json: bool,
    **machine: Any,
) -> None:
    """Multiply a vector by a sparse matrix, again and again.

    Each round replaces x by A·x.
    """
    from graphflow.apps.files import cast_values, read_vector, write_vector
    from graphflow.apps.spmv import repeated_spmv

    start = (
        None if vector is None else terminal.ranks().from_first(lambda: cast_values(read_vector(vector), dtype, vector))
    )
    with loaded(source, output, by_rows=True, **machine) as (matrix, read_seconds, settings):
        result = repeated_spmv(
            matrix,
            start,
            rounds,
            dtype=dtype,
            normalize=normalize,
            partition=partition,
            verify=verify,
            settings=settings,
        )
    if result.mismatch:
        raise click.ClickException(f"The result does not match SciPy: {result.mismatch}. Please report this as a bug.")
    if result.overflowed:
        terminal.warn(overflow_warning(dtype, normalize))
    if output is not None:
        write_vector(output, result.vector)

    report = terminal.figures(matrix, read_seconds, result.seconds, result.profile)
    report |= {"rounds": rounds, "dtype": dtype, "partition": result.partition, "threads": result.threads}
    lines = [f"{rounds:,} round{'s' * (rounds != 1)} in {dtype}, partitioned by {result.partition}"]
    lines.append(f"x = {np.array2string(result.vector, threshold=8, precision=6, max_line_width=120)}")
    if result.eigenvalue is not None:
        value, residual = result.eigenvalue, terminal.finite_or_null(result.residual)
        report["result"] = {
            "eigenvalue": terminal.finite_or_null(value.real),
            "settled": result.settled,
            "residual": residual,
        }
        if isinstance(value, complex):
            report["result"]["eigenvalue_imag"] = terminal.finite_or_null(value.imag)
        lines.append(f"Eigenvalue estimate {value:.7g}: {_convergence(result)}")
    if verify:
        report["verified"] = True
        lines.append("Verified: every round matches SciPy.")
    if as_json:
        terminal.print_json(report)
    else:
        terminal.print_summary(source, report, lines, result.profile, result.threads)


def overflow_warning(dtype: str, normalize: bool) -> str:
    remedies = ["--normalize"] * (not normalize) + ["--dtype float64"] * (dtype == "float32")
    return (
        f"The result overflowed {dtype}, and holds infinity or NaN. Use {' or '.join(remedies) or 'a scaled matrix'}."
    )


def _convergence(result: SpmvResult) -> str:
    if result.settled:
        return f"settled (relative residual {result.residual:.1e})"
    if not result.vector.any():
        return "did not converge, because x became zero. Start from another --vector."
    return (
        f"did not converge (relative residual {result.residual:.1e}). More --rounds will help, "
        "unless the largest eigenvalues are equal in size."
    )
