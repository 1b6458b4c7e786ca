"""What docs/commands.md says of every command."""

import json
import re
import sys
from importlib import import_module, metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.command import invoke, launch

from graphflow import GraphflowError
from graphflow.apps import cli, extras
from graphflow.apps.cli import matrix_ipu_calc
from graphflow.apps.cli.experiments import matrix_ipu_calc as calc
from graphflow.apps.cli.group import graphflow

PAGE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
JOBS = {
    "spmv": "spmv {matrix}",
    "bfs": "bfs {matrix}",
    "mst": "mst {matrix} --algorithm prim",
    "gemm": "gemm 8 8 8",
    "mlir": "mlir {program}",
    "calc": "--matrix {matrix}",
}
READERS = [job.format(matrix="absent.json", program="absent.json") for job in JOBS.values() if "{" in job]
READERS += ["gpt2 train absent.json", "report absent.json"]


def leaves(command):
    inner = getattr(command, "commands", {}).values()
    return [leaf for each in inner for leaf in leaves(each)] or [command]


def first_column(section):
    table = PAGE.partition(f"## {section}\n")[2].partition("\n## ")[0]
    return {name for cell in re.findall(r"(?m)^\| (.*?) \|", table) for name in re.findall(r"`([\w-]+)", cell)}


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda line: invoke(matrix_ipu_calc.main if line[0] == "-" else cli.main, line.split(), monkeypatch, capsys)


def test_a_shared_option_has_one_definition():
    options = {
        command.name: {option.opts[-1]: option.to_info_dict() for option in command.params}
        for command in [*leaves(graphflow), calc]
    }
    shared, lacking = first_column("Options"), {"generate": {"--mpi"}, "train": {"--mpi"}, "model": {"--mpi"}}
    lacking["report"] = lacking["sweep"] = shared - {"--json"}
    assert shared == options["gemm"].keys() & options["bfs"].keys()
    for name, own in options.items():
        assert shared - own.keys() == lacking.get(name, set()), name
        for flag in own.keys() & {*shared, "--rounds"}:
            assert own[flag] == options["spmv"][flag], f"{name} {flag}"


@pytest.mark.parametrize("name", JOBS)
def test_an_estimate_has_the_shared_keys(run, name):
    Path("p.mlir").write_text("func.func @main(%x: f32) -> f32 { return %x : f32 }")
    report = run(JOBS[name].format(matrix="poisson2d:3", program="p.mlir") + " --tiles 4 --estimate --json").json
    expected = {"seconds", "model", "estimate", "assumptions"} | ({"matrix"} if "{matrix}" in JOBS[name] else set())
    assert report.keys() & first_column("JSON keys") == expected
    for key in "seconds", "model":
        assert list(report[key]) == re.findall(r"`(\w+)`", re.search(rf"\| `{key}` \|([^.|]*)", PAGE)[1])


@pytest.mark.parametrize("job", ["spmv random:300:40", "bfs random:3000:8", "mst random:600:4"])
def test_less_slack_takes_fewer_cycles(run, job):
    chips, hosts = (run(f"{job} --json --host-slack {slack}").json["model"]["cycles"] for slack in ("0", "inf"))
    assert 1.1 * chips < hosts


@pytest.mark.parametrize("slack", ["-0.1", "nan", "10%"])
def test_a_bad_slack_is_refused(run, slack):
    code, out, err = run(f"spmv poisson2d:3 --host-slack {slack}")
    assert (code, out) == (2, "") and f"a fraction from 0 up, such as 0.1, or inf; not '{slack}'" in err


def test_matrix_ipu_calc_has_the_shared_keys_on_request(run):
    plain, asked = (run(f"--matrix poisson2d:3 --tiles 4 {flag}").json for flag in ("", "--json"))
    assert asked.keys() - plain.keys() == {"seconds", "threads", "model"}
    assert (asked["model"]["tiles"], asked["model"]["seconds"]) == (4, plain["timings"]["ipu_report"])


@pytest.mark.parametrize("line", READERS)
def test_failures_have_the_same_codes_and_words(run, line):
    code, out, err = run(line)
    assert (code, out) == (1, "") and re.fullmatch(r"Error: absent\.json.* [Nn]o such file.*\.\n", err)
    option = "--trace" if line.startswith("report") else "--profile"
    code, out, err = run(f"{line} {option} ./absent.json")
    assert (code, out) == (2, "")
    assert err.endswith(f"./absent.json is named twice, and would be overwritten. Give {option} a file of its own.\n")


@pytest.mark.parametrize(
    ("line", "package", "extra"),
    [
        ("gpt2 train a.txt", "safetensors", "gpt2"),
        ("model a", "transformers", "torch"),
        ("mlir a.mlir", "xdsl", "mlir"),
        ("spmv a.mtx --partition metis", "pymetis", "metis"),
        ("bfs a.mtx --mpi", "mpi4py", "mpi"),
    ],
)
def test_a_missing_extra_is_named(run, monkeypatch, line, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    code, out, err = run(line)
    assert (code, out, extras.how_to_install(extra) in err) == (1, "", True)


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (None, ".[mlir]"),
        ({"url": "file:///src", "dir_info": {}}, ".[mlir]"),
        ({"url": "file:///g.whl", "archive_info": {}}, "graphflow[mlir] @ file:///g.whl"),
        (
            {"url": "file:///g", "vcs_info": {"vcs": "git", "commit_id": "1a"}},
            "graphflow[mlir] @ git+file://localhost/g@1a",
        ),
    ],
)
def test_an_extra_comes_from_where_graphflow_did(monkeypatch, origin, requirement):
    installed = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(metadata, "distributions", lambda name: [installed])
    assert extras.how_to_install("mlir").endswith(f'pip install "{requirement}"')


def test_help_imports_nothing_heavy():
    lines = [[name, "-h"] for name in graphflow.commands] + [["gpt2", "generate", "-h"], ["gpt2", "train", "-h"]]
    script = f"""
import contextlib, runpy, sys
from graphflow.apps.cli import matrix_ipu_calc
for sys.argv[1:] in {lines}:
    with contextlib.suppress(SystemExit):
        runpy.run_module("graphflow", run_name="__main__")
with contextlib.suppress(SystemExit):
    sys.argv[1:] = ["-h"]
    matrix_ipu_calc.main()
sys.exit(" ".join({{"numba", "numpy", "scipy"}} & sys.modules.keys()) or 0)
"""
    code, out, err = launch(sys.executable, "-P", "-c", script)
    assert (code, err, out.count("Usage: ")) == (0, "", len(lines) + 1)


@pytest.mark.parametrize("entry", [cli, matrix_ipu_calc], ids=["graphflow", "matrix-ipu-calc"])
def test_ctrl_c_during_the_first_imports_is_one_line(entry):
    # The finder does with Ctrl-C what the start of an extension module does.
    script = f"""
import signal, sys
class Finder:
    def find_spec(name, *_):
        if name == "click":
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError from None
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder)
from {entry.__name__} import main
main()
"""
    assert launch(sys.executable, "-P", "-c", script, "--help") == (130, "", "Interrupted.\n")


def test_ctrl_c_in_a_finaliser_is_not_lost(run, monkeypatch):
    class Doomed:
        def __del__(self):
            raise KeyboardInterrupt

    monkeypatch.setattr("graphflow.apps.cli.runs.check_paths", Doomed)
    code, out, err = run("gemm 8 8 8 --estimate")
    assert (code, out, err.strip()) == (130, "", "Interrupted.")


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("gpt2", "tokenizers", "gpt2"), ("model", "torch", "torch"), ("mlir", "xdsl", "mlir")],
)
def test_python_hears_how_to_install_an_extra_as_a_command_does(monkeypatch, name, package, extra):
    monkeypatch.setattr(extras, "how_to_install", lambda extra: f"Get {extra} from the same wheel.")
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"graphflow.apps.{name}", raising=False)
    with pytest.raises(GraphflowError, match=f"Get {extra} from the same wheel"):
        import_module(f"graphflow.apps.{name}")
