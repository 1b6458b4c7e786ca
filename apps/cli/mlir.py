"""`graphflow mlir`."""

from __future__ import annotations

import contextlib
import io
import sys
import time
from os.path import realpath
from typing import Any

import click
import numpy as np

import graphflow as gf
from graphflow.apps.cli import terminal
from graphflow.apps.cli.options import running, target_options
from graphflow.apps.running import Estimated


@click.command()
@click.argument("source", metavar="FILE")
@click.option("--entry", metavar="NAME", help="The function to run.  [default: main, or the only public one]")
@click.option("--input", "inputs", metavar="X.npy", multiple=True, help="An argument. Give one for each, in order.")
@click.option("--output", metavar="Y.npy", multiple=True, help="A file for a result. Give one for each, in order.")
@click.option("--print-ir", is_flag=True, help="Show the tensor IR after each pass.")
@target_options
def mlir(
    source: str,
    entry: str | None,
    inputs: tuple[str, ...],
    output: tuple[str, ...],
    print_ir: bool,
    as_json: bool,
    **machine: Any,
) -> None:
    """Run a function of an MLIR file, written in linalg on tensors or memrefs.

    If the program prints, standard output has only that, and the report goes to standard error.
    """
    from graphflow.apps.files import check_writable
    from graphflow.apps.mlir.program import Program, read_file

    written = [realpath(name) for name in (*output, machine["profile"]) if name]
    if len(set(written)) < len(written) or realpath(source) in written:
        raise click.UsageError("Each --output and --profile needs a file of its own, other than the program's.")
    if machine["profile"] and written[-1] in map(realpath, inputs):
        raise click.UsageError("--profile needs a file of its own, and would overwrite an input.")
    for name in output:
        check_writable(name)

    with running(**machine) as settings:

        def show_ir(name: str, function: object) -> None:
            if print_ir:
                settings.progress("", None)
                (terminal.note if as_json else terminal.show)(f"// {name}\n{function}\n")

        def write(text: str) -> None:
            settings.progress("", None)
            terminal.show_text(text)

        settings.progress("read", None)
        started = time.perf_counter()
        module, arrays = read_file(source), [_read(name) for name in inputs]
        read_seconds = time.perf_counter() - started
        given = None if settings.estimate and not inputs else arrays
        program = Program(module, given, entry=entry, show=show_ir, input_names=inputs)
        translate_seconds = time.perf_counter() - started - read_seconds
        if output and len(output) != len(program.outputs):
            names = ", ".join(each.name for each in program.outputs) or "nothing"
            raise click.ClickException(
                f"@{program.entry} gives {names}, and {len(output)} --output {'was' if len(output) == 1 else 'were'} "
                "given. Give one for each, in order."
            )
        try:
            result = program.run(settings, None if as_json else write)
        except Estimated as estimated:
            estimated.seconds["read"] = read_seconds
            estimated.seconds["build"] += translate_seconds
            raise
    result.seconds["build"] += translate_seconds
    for name, values in zip(output, result.outputs, strict=False):
        _write(name, values)

    report = terminal.costs(read_seconds, result.seconds, result.profile)
    outputs = [{"name": each.name, "shape": list(each.shape), "dtype": each.dtype.name} for each in program.outputs]
    if as_json:
        own = {"entry": program.entry, "outputs": outputs, "printed": result.printed, "threads": result.threads}
        terminal.print_json(report | own)
        return
    lines = [f"{source}: @{program.entry}"]
    for number, (each, values) in enumerate(zip(program.outputs, result.outputs, strict=True)):
        shown = f", written to {output[number]}" if output else f"\n{np.array2string(values, threshold=200)}"
        lines.append(f"{each.name.capitalize()}: {each.dtype} of shape {each.shape}{shown}")
    with contextlib.redirect_stdout(sys.stderr if program.prints else sys.stdout):
        terminal.print_report(lines, report, result.profile, result.threads)


def _read(name: str) -> np.ndarray:
    from graphflow.apps.files import InputError
    from graphflow.apps.files.npy import read_npy
    from graphflow.apps.files.source import open_source

    with open_source(name) as source:
        if source.kind != "npy":
            raise InputError(f"{name} is not a .npy file. Save the array with numpy.save.")
        return read_npy(source.stream, source.name)


def _write(name: str, values: np.ndarray) -> None:
    from graphflow.apps.files.writing import writing

    # A .npy file cannot say that it holds bfloat16, and numpy.save needs to seek, which a pipe cannot.
    buffer = io.BytesIO()
    np.save(buffer, values.astype(np.float32) if values.dtype.name == "bfloat16" else values, allow_pickle=False)
    with writing(name), gf.open_output(name) as stream:
        stream.write(buffer.getbuffer())
