"""The model's cycles beside those measured on Wormhole and Blackhole. Nothing is timed on the host."""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from calibration import mesh
from calibration.comparison import Comparison, median_and_worst
from calibration.plot import draw
from harness import row, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw modelled against measured cycles")
    arguments = parser.parse_args()
    print("\n## The model against measurements of mesh machines\n")
    families: dict[str, list[Comparison]] = defaultdict(list)
    table("Chip", "Kind", "Problem", "Measured cycles", "Modelled", "Error")
    for each in filter(mesh.family, mesh.rows()):
        families[str(mesh.family(each))].append(result := mesh.compare(each))
        figures = f"{result.measured:,.0f}", f"{result.modelled:,.0f}", f"{result.error:+.0%}"
        row(each.chip, each.kind + " *" * mesh.shaped_the_model(each), each.problem, *figures)
    print("\n* This row shaped the model, and is left out below.\n")
    table("Rows", "Count", "Median error", "Worst")
    for name, results in families.items():
        others = [result for result in results if not mesh.shaped_the_model(result.row)]
        row(name, len(others), *(f"{error:.0%}" for error in median_and_worst(others)))
    left = Counter(each.kind for each in mesh.rows() if not mesh.family(each))
    print(f"\nNot rebuilt: {', '.join(f'{count} of {kind}' for kind, count in left.items())}.")
    if arguments.plot:
        draw(families, mesh.shaped_the_model, "Counted in the table", arguments.plot)


if __name__ == "__main__":
    main()
