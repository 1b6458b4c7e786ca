"""Every code block of the README and the manual is run, or is plainly output.

A page's Python blocks share a namespace, and its commands a folder. What cannot run inside a test is checked as far as
it can be: `make` by a dry run, `pip install` against the extras, and the Slurm script by the parsers of bash and click.
Tiny models stand in for those of the hub.

A text block right after a Python block must show lines that the page prints, in their order.
"""

import re
import runpy
import shlex
import tomllib
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pytest
from support.command import invoke, launch

import graphflow as gf
from graphflow.apps import cli
from graphflow.apps.cli import experiments, group, matrix_ipu_calc

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"( *)(`{3,}|~{3,})\s*([^`\s]*)[^`]*")
COMMANDS = {"graphflow": group.graphflow, "matrix-ipu-calc": experiments.matrix_ipu_calc}
#: The pages whose commands are small enough for `make test`.
QUICK = {"commands.md", "graph-algorithms.md"}
LAYER = """
func.func @layer(%x: tensor<4x4xf32>, %w: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %y = linalg.matmul ins(%x, %w : tensor<4x4xf32>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
"""


class Block(NamedTuple):
    language: str
    #: How many lines of the page come before the code.
    start: int
    lines: list[str]


def blocks_of(text):
    blocks, opening = [], None
    for number, line in enumerate(text.splitlines(), 1):
        fence = FENCE.fullmatch(line)
        if opening is None:
            if opening := fence:
                blocks.append(Block(fence[3], number, []))
        elif fence and fence[2].startswith(opening[2]) and not fence[3]:
            opening = None
        else:
            blocks[-1].lines.append(line.removeprefix(opening[1]))
    assert opening is None, "A code block is never closed."
    return blocks


def blocks(page, *languages):
    found = blocks_of(page.read_text(encoding="utf-8"))
    return [block for block in found if not languages or block.language in languages]


def pages_with(*languages):
    return [page for page in PAGES if blocks(page, *languages)]


def commands(page, *languages):
    text = "\n".join(line for block in blocks(page, *languages) for line in block.lines).replace("\\\n", "")
    return [words for line in text.splitlines() if (words := shlex.split(line, comments=True))]


def run_python(page):
    """A line of the script is the same line of the page."""
    lines = []
    for block in blocks(page, "python"):
        lines += [""] * (block.start - len(lines)) + block.lines
    (script := Path(f"{page.stem}.py").resolve()).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return runpy.run_path(str(script), run_name="__main__")


def shown_output(page):
    """The lines that a page says its Python prints, each with its line number. `...` stands for lines left out."""
    for code, output in pairwise(blocks(page)):
        if (code.language, output.language) == ("python", "text") and output.start == code.start + len(code.lines) + 3:
            yield from ((n, line) for n, line in enumerate(output.lines, output.start + 1) if line.strip() != "...")


def comparable(line):
    """Without its spacing and source line numbers, which any edit to the page's prose would move."""
    return re.sub(r"\.py:\d+", ".py", line).split()


def parse(command, words):
    while isinstance(command, click.Group):
        command, words = command.commands[words[0]], words[1:]
    with suppress(click.exceptions.Exit):  # --help
        command.make_context(command.name, list(words))


def write_gpt2_files():
    from support.tiny_gpt2 import TEXT, write_model

    Path("notes.txt").write_text(TEXT * 4, encoding="utf-8")
    # A folder of that name is taken before the hub's model.
    for name in "openai-community/gpt2", "distilbert/distilgpt2":
        Path(name).mkdir(parents=True)
        write_model(Path(name))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_blocks_are_found_with_their_lines():
    page = ["prose", "```python", "a = 1", "```", "````text", "```python", "```", "````", "  ~~~", "  b", "  ~~~"]
    assert blocks_of("\n".join(page)) == [("python", 2, ["a = 1"]), ("text", 5, ["```python", "```"]), ("", 9, ["b"])]


def test_the_target_files_load(tmp_path):
    for block in (block for page in pages_with("toml") for block in blocks(page, "toml")):
        (path := tmp_path / "target.toml").write_text("\n".join(block.lines), encoding="utf-8")
        assert gf.Target.load(path).replace(name="mk2") != gf.Target.mk2()


def test_every_block_is_run_or_is_output():
    for page in PAGES:
        known = {"python", "console", "bash", "text", "json", "toml"} | (
            {"diff"} if page.name == "tuning.md" else set()
        )
        for language, start, lines in blocks(page):
            assert language in known, f"{page.name}:{start}: no test runs a block of {language!r}."
            code = re.match(r"(\$|>>>|import|graphflow|matrix-ipu-calc|make|mpiexec|pip|python) ", lines[0])
            assert not (language == "text" and code), f"{page.name}:{start}: this is code, and not output."


@pytest.mark.parametrize("page", pages_with("python"), ids=lambda page: page.name)
def test_the_python_runs_and_prints_what_is_shown(page, capsys):
    assert any(not name.startswith("__") for name in run_python(page))
    out = capsys.readouterr().out
    printed = map(comparable, out.splitlines())  # an iterator, so the lines must come in order
    for number, line in shown_output(page):
        assert comparable(line) in printed, f"{page.name}:{number} shows {line!r}, but the page prints:\n{out}"


@pytest.mark.parametrize("page", pages_with("console", "bash"), ids=lambda page: page.name)
def test_the_commands_are_understood(page):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for block in blocks(page, "bash"):
        assert launch("bash", "-n", "-c", "\n".join(block.lines)) == (0, "", "")
    for words in commands(page, "console", "bash"):
        match words:
            case ["make", *targets]:
                assert launch("make", "--dry-run", "-C", ROOT, *targets).code == 0
            case ["pip", "install", requirement, *_]:
                assert requirement.partition("[")[0] == "." and set(re.findall(r"\w+", requirement)) <= extras.keys()
            case ["mpiexec" | "srun", *_]:
                parse(group.graphflow, words[words.index("graphflow") + 1 :])
            case ["source" | "export", *_]:
                assert words not in commands(page, "console"), "Each line of a console block runs on its own."
            case [program, *arguments]:
                parse(COMMANDS[program], arguments)


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.name, marks=[] if p.name in QUICK else pytest.mark.slow) for p in pages_with("console")],
)
def test_the_commands_run(page, monkeypatch, capsys):
    lines = [words for words in commands(page, "console") if words[0] not in ("make", "pip")]
    if any(words[1] == "gpt2" for words in lines):
        write_gpt2_files()
    for name in (words[2] for words in lines if words[1] == "model"):
        from support.tiny_models import write_tiny

        write_tiny("BertForSequenceClassification", Path(name))
    Path("layer.mlir").write_text(LAYER)
    for name in "x.npy", "w.npy":
        np.save(name, np.eye(4, dtype=np.float32))
    for words in lines:
        main = {"graphflow": cli.main, "matrix-ipu-calc": matrix_ipu_calc.main}.get(words[0])
        code, out, err = invoke(main, words[1:], monkeypatch, capsys) if main else launch(*words)
        assert code == 0 and out and "Warning" not in err, f"{shlex.join(words)}\n{err}"


@pytest.mark.slow
def test_the_functions_of_the_gpt2_page_run():
    write_gpt2_files()
    names = run_python(ROOT / "docs" / "gpt2.md")
    losses = names["fine_tune"]("distilbert/distilgpt2", Path("notes.txt").read_text(encoding="utf-8"), "tuned")
    assert losses[-1] < losses[0]
    assert names["complete"]("tuned", "The tiles")


def test_the_edits_of_the_tuning_page_give_the_cycles_that_it_shows():
    page, example = ROOT / "docs" / "tuning.md", (ROOT / "examples" / "10_tuning.py").read_text(encoding="utf-8")
    # The example holds all the versions at once. This is its first.
    source = example.partition("\nversions =")[0].replace("tile_of_column if by_columns else ", "")
    source = source.replace("np.repeat(np.arange(TILES), vertices_per_tile)", "np.arange(TILES)")
    source = source.replace("vector_sums if in_vectors else ", "")
    for number, (edit, output) in enumerate(zip(blocks(page, "diff"), blocks(page, "text")[1:], strict=True)):
        old, new = (line[1:] + "\n" for line in edit.lines)
        assert source.count(old) == 1
        (script := Path(f"version{number}.py")).write_text(source := source.replace(old, new), encoding="utf-8")
        graph, program, *_ = runpy.run_path(str(script))["build"]()
        assert f"{gf.estimate(graph, program).cycles.total:,}" in "\n".join(output.lines)
