"""Published measurements of real chips, each rebuilt as a graphflow program, beside the model's figure.

Nothing here is timed on the host. Give it other CSV files with the same columns to check the model on other rows.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from calibration.comparison import (
    KINDS,
    Comparison,
    compare,
    is_plain_scalar,
    median_and_worst,
    shaped_the_model,
    speed_ups,
)
from calibration.measurements import FILES, Measurement, read_measurements
from calibration.plot import draw
from harness import row, table


def print_rows(title: str, results: Sequence[Comparison], digits: int) -> None:
    if not results:
        return
    print(f"\n### {title}\n")
    table("Kind", "Chip", "Dtype", "Problem", "Hardware", "Model", "Error", "Role")
    for result in results:
        published, figures = result.row, (f"{figure:,.{digits}f}" for figure in (result.measured, result.modelled))
        role = "shaping" if shaped_the_model(published) else "held out"
        row(published.kind, published.chip, published.dtype, published.problem, *figures, f"{result.error:+.0%}", role)


def print_groups(groups: dict[str, list[Comparison]]) -> None:
    print()
    table("Rows", "Number", "Median", "Worst", "Held out", "Their median", "Their worst")
    for name, results in groups.items():
        if results:
            row(name, *summary(results), *summary(held_out(results)))


def summary(results: Sequence[Comparison]) -> list[str]:
    return [str(len(results)), *([f"{error:.1%}" for error in median_and_worst(results)] if results else ["", ""])]


def held_out(results: Sequence[Comparison]) -> list[Comparison]:
    return [result for result in results if not shaped_the_model(result.row)]


def by_family(results: Sequence[Comparison]) -> dict[str, list[Comparison]]:
    families: dict[str, list[Comparison]] = {}
    for result in results:
        families.setdefault(KINDS[result.row.kind][0], []).append(result)
    return families


def with_float16_partials(published: Measurement) -> Comparison:
    return compare(replace(published, parameters=published.parameters | {"partials": "float16"}))


def report(results: list[Comparison]) -> None:
    products: dict[str, list[Comparison]] = {}
    for result in results:
        if result.row.kind == "matmul":
            products.setdefault(result.row.dtype, []).append(result)
    narrow = [with_float16_partials(result.row) for result in products.get("float16", [])]
    scaling = list(speed_ups(results))
    print_rows("Cycles", results, 0)
    print_rows("Cycles of the float16 products, if their partial sums were float16 too", narrow, 0)
    print_rows("Speed-up from one chip, in points a second", scaling, 2)

    print("\n### Errors")
    print_groups(
        {"Plain scalar code": [result for result in results if is_plain_scalar(result.row)], "Speed-ups": scaling}
        | {f"Dense products, {dtype}": rows for dtype, rows in products.items()}
        | {"Dense products, float16 with float16 partial sums": narrow}
    )
    print_groups(by_family(results))
    if rest := [result for result in held_out(results) if result.row.kind != "reduce"]:
        number, median, worst = summary(rest)
        reduce = " and ".join(f"{result.error:+.0%}" for result in results if result.row.kind == "reduce")
        besides = f"; besides them, `reduce`: {reduce}" if reduce else ""
        print(f"\n{number} held-out rows: median {median}, worst {worst}{besides}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=FILES, metavar="FILE.csv")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw modelled against measured cycles")
    arguments = parser.parse_args()
    rows = read_measurements(*arguments.files)
    print("\n## The model beside published hardware figures")
    print("Errors are those of the modelled figure. The library's ops are planned with host_slack=0.")
    if others := sorted({published.kind for published in rows} - set(KINDS)):
        print(f"No program rebuilds the rows of these kinds: {', '.join(others)}.")
    report(results := [compare(published) for published in rows if published.kind in KINDS])
    if arguments.plot and results:
        draw(by_family(results), shaped_the_model, "Held out", arguments.plot)


if __name__ == "__main__":
    main()
