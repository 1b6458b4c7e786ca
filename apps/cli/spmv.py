"""`graphflow spmv`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from graphflow.apps import extras
from graphflow.apps.cli import options, terminal
from graphflow.apps.cli.runs import running

if TYPE_CHECKING:
    from graphflow.apps.spmv.iteration import SpmvResult


@click.command(epilog=options.MATRIX_HELP)
@options.rounds
@click.option("--vector", metavar="FILE", help="The first x: .npy, .mtx or text.  [default: all ones]")
@options.dtype("float64", of="Of the matrix and the vector.")
@click.option("--normalize", is_flag=True, help="Power iteration: scale x to unit length each round.")
@click.option("--partition", type=options.choice("auto", "rows", "grid", "metis"), default="auto", show_default=True)
@options.verify("every round against SciPy")
@options.matrix_job
def spmv(
    source: str,
    rounds: int,
    vector: str | None,
    dtype: str,
    normalize: bool,
    partition: str,
    verify: bool,
    output: str | None,
    **job: Any,
) -> None:
    """Multiply a vector by a sparse matrix, again and again.

    Each round replaces x by A·x.
    """
    if partition == "metis":
        extras.require("metis")
    import numpy as np

    from graphflow.apps.files import cast_values, read_vector, write_vector
    from graphflow.apps.files.errors import counted
    from graphflow.apps.jobs.demands import of_spmv

    with running(job, rounds=rounds, dtype=dtype) as run:
        with run.stage("read"):
            start = run.settings.ranks.from_first(
                lambda: None if vector is None else cast_values(run.once(read_vector, vector), dtype, vector)
            )
        matrix = run.read_matrix(source, lambda size: of_spmv(size, dtype, run.settings.ranks.size), by_rows=True)
        # A refusal need not wait for SciPy.
        from graphflow.apps.spmv.iteration import repeated_spmv

        result = repeated_spmv(
            matrix,
            start,
            rounds,
            dtype=dtype,
            normalize=normalize,
            partition=partition,
            verify=verify,
            settings=run.settings,
        )
    run.check_verified(result.profile, result.mismatch, "SciPy")
    if result.overflowed:
        terminal.warn(_overflow_warning(dtype, normalize))
    run.write(result.profile, {output: lambda name: write_vector(name, result.vector)})

    keys: dict[str, Any] = {"partition": result.partition}
    lines = [f"{counted(rounds, 'round')} in {dtype}, partitioned by {result.partition}"]
    lines.append(f"x = {np.array2string(result.vector, threshold=8, precision=6, max_line_width=120)}")
    if result.eigenvalue is not None:
        value, residual = result.eigenvalue, terminal.finite_or_null(result.residual)
        keys["result"] = {
            "eigenvalue": terminal.finite_or_null(value.real),
            "settled": result.settled,
            "residual": residual,
        }
        if isinstance(value, complex):
            keys["result"]["eigenvalue_imag"] = terminal.finite_or_null(value.imag)
        lines.append(f"Eigenvalue estimate {value:.7g}: {_convergence(result)}")
    if verify:
        keys["verified"] = True
        lines.append("Verified: every round matches SciPy.")
    run.report(result, keys, lines)


def _overflow_warning(dtype: str, normalize: bool) -> str:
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
