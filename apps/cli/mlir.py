"""`graphflow mlir`."""

from __future__ import annotations

import contextlib
import io
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import graphflow as gf
from graphflow.apps import extras
from graphflow.apps.cli import options, terminal
from graphflow.apps.cli.paths import reading
from graphflow.apps.cli.runs import running

if TYPE_CHECKING:
    import numpy as np


@click.command()
@click.argument("source", metavar="FILE")
@click.option("--entry", metavar="NAME", help="The function to run.  [default: main, or the only public one]")
@click.option("--input", "inputs", metavar="X.npy", multiple=True, help="An argument. Give one for each, in order.")
@click.option("--output", metavar="Y.npy", multiple=True, help="A file for a result. Give one for each, in order.")
@click.option("--print-ir", is_flag=True, help="Show the tensor IR after each pass.")
@options.stream_weights
@options.mpi
@options.job
def mlir(
    source: str,
    entry: str | None,
    inputs: tuple[str, ...],
    output: tuple[str, ...],
    print_ir: bool,
    stream_weights: bool | None,
    **job: Any,
) -> None:
    """Run a function of an MLIR file, written in linalg on tensors or memrefs.

    If the program prints, standard output has only that, and the report goes to standard error.
    """
    extras.require("mlir")
    import numpy as np

    from graphflow.apps.jobs.demands import of_function
    from graphflow.apps.mlir.program import Program, read_file
    from graphflow.host.frontends.mlir.errors import located_once
    from graphflow.host.ir.streaming import streams

    with running(job) as run:
        settings = run.settings

        def show_ir(name: str, function: object) -> None:
            if print_ir and settings.ranks.rank == 0:
                settings.progress("", None)
                (terminal.note if run.as_json else terminal.show)(f"// {name}\n{function}\n")

        def write(text: str) -> None:
            settings.progress("", None)
            terminal.show_text(text)

        with run.stage("read"):
            # A parsed module cannot be sent, so every rank reads the program.
            with reading(source):
                module = run.once(read_file, source)
            arrays = settings.ranks.from_first(lambda: [run.once(_read, name) for name in inputs])
        with run.stage("build"):
            given = None if settings.estimate and not inputs else arrays
            program = Program(
                module, given, entry=entry, show=show_ir, input_names=inputs, stream_weights=stream_weights
            )
        if output and len(output) != len(program.outputs):
            names = ", ".join(each.name for each in program.outputs) or "nothing"
            raise click.ClickException(
                f"@{program.entry} gives {names}, and {len(output)} --output {'was' if len(output) == 1 else 'were'} "
                "given. Give one for each, in order."
            )
        outputs = [{"name": each.name, "shape": list(each.shape), "dtype": each.dtype.name} for each in program.outputs]
        run.facts |= {"entry": program.entry, "outputs": outputs}
        run.admit(of_function(program.function, streams(settings.target, stream_weights)))
        with located_once():
            result = program.run(run.settings, None if run.as_json else write)
    files = zip(output, result.outputs, strict=False)
    run.write(result.profile, {name: partial(_write, values=values) for name, values in files})

    lines = [f"{source}: @{program.entry}"]
    for number, (each, values) in enumerate(zip(program.outputs, result.outputs, strict=True)):
        shown = f", written to {output[number]}" if output else f"\n{np.array2string(values, threshold=200)}"
        lines.append(f"{each.name.capitalize()}: {each.dtype} of shape {each.shape}{shown}")
    with contextlib.redirect_stdout(sys.stderr if program.prints and not run.as_json else sys.stdout):
        run.report(
            result, {"printed": result.printed, "result": {"outputs": outputs, "printed": result.printed}}, lines
        )


def _read(name: str) -> np.ndarray:
    from graphflow.apps.files import InputError
    from graphflow.apps.files.npy import read_npy
    from graphflow.apps.files.source import open_source

    with open_source(name) as source:
        if source.kind != "npy":
            raise InputError(f"{name} is not a .npy file. Save the array with numpy.save.")
        return read_npy(source.stream, source.name)


def _write(name: str, values: np.ndarray) -> None:
    import numpy as np

    # A .npy file cannot say that it holds bfloat16, and numpy.save needs to seek, which a pipe cannot.
    buffer = io.BytesIO()
    np.save(buffer, values.astype(np.float32) if values.dtype.name == "bfloat16" else values, allow_pickle=False)
    with gf.open_output(name) as stream:
        stream.write(buffer.getbuffer())
