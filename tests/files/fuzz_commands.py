"""Gives the commands mutated input. For a longer search of one of the `KINDS`: python fuzz_commands.py 5000 model"""

import contextlib
import io
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from fuzz_readers import mutated, saved

import graphflow as gf
from graphflow.apps import cli

MEMORY_BYTES, CPU_SECONDS = 6 << 30, 60
ROOT = Path(__file__).parents[2]
#: Most are valid both in TOML and in JSON.
_BARE = "0 1 3 -1 0.5 1e-300 1e300 19999999 4294967296 true null nan inf NaN [] [0] [[1,2]] [-1,99] {}"
VALUES = _BARE.split()
VALUES += ["9" * 30, "9" * 400, '""', '"x"', '"7"', '"1 GHz"', '"0 B"', '"1e999 s"', '["x"]', '"\\u001b[2J"', '"torus"']
_SETTING = re.compile(rb'(?:^\w+ =|":) ([^\s[{][^,\n]*|\[[^[\]]*\])', re.MULTILINE)


def changed(data, rng):
    """Most bytes that are changed at random only break the syntax, so this usually changes a whole value."""
    if not (settings := list(_SETTING.finditer(data))) or rng.random() < 0.25:
        return mutated(data, rng)
    start, end = rng.choice(settings).span(1)
    return data[:start] + rng.choice(VALUES).encode() + data[end:]


def target(rng):
    gf.Target.load(rng.choice(["mk2", "wormhole"])).save("t.toml")
    original = rng.choice([Path("t.toml"), Path("t.toml"), ROOT / "examples" / "machine.toml"])
    Path("t.toml").write_bytes(changed(original.read_bytes(), rng))
    return ["gemm", 9, 9, 9, "--target", "t.toml", "--estimate", "--json"]


def sweep(rng):
    names = [*vars(gf.Target.mk2()), "target", "op_cycles.load"]
    values = ",".join(rng.choice([*VALUES, "1", "2", "64"]).strip('"') for _ in range(rng.randint(1, 2)))
    vary = f"{rng.choice(names)}={values}".encode()
    vary = os.fsdecode(mutated(vary, rng).replace(b"\0", b"") if rng.random() < 0.2 else vary)
    machine = rng.choice([["--tiles", 4], ["--target", "wormhole"]])
    files = "--csv", "rows.csv", "--html", "rows.html"
    return ["sweep", "--vary", vary, *files, "--processes", 1, "--json", "--", "gemm", 9, 9, 9, *machine]


def solve(rng):
    matrix = scipy.sparse.coo_array(np.array([[4, 1, 0], [1, 5, -2], [0, -2, 6.5]]))
    files = {"a.mtx": saved(scipy.io.mmwrite, matrix), "b.txt": b"1\n2.5\n-3e2\n"}
    chosen = rng.choice(list(files))
    for name, data in files.items():
        Path(name).write_bytes(mutated(data, rng) if name == chosen else data)
    return ["solve", "a.mtx", "--rhs", "b.txt", "--tiles", 2, "--json"]


def spoil(folder, rng, chosen=None):
    """Copies a model to `m` with one file changed, and returns that file's name."""
    shutil.rmtree("m", ignore_errors=True)
    shutil.copytree(folder, "m")
    path = Path("m", chosen or rng.choice(["config.json"] * 3 + sorted(each.name for each in folder.iterdir())))
    data = path.read_bytes()
    header = 1000 if path.suffix == ".safetensors" else len(data)
    path.write_bytes(changed(data[:header], rng) + data[header:])
    return path.name


def gpt2(rng):
    from support.tiny_gpt2 import write_model

    if not (folder := Path("gpt2")).exists():
        folder.mkdir()
        write_model(folder)
        settings = {"add_prefix_space": False, "eos_token": "<|endoftext|>", "additional_special_tokens": ["<x>"]}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"add_bos_token": True}, indent=1))
        (folder / "added_tokens.json").write_text('{"<x>": 282}')
    estimate = ["--estimate"] * (spoil(folder, rng) != "model.safetensors")
    return ["gpt2", "generate", "--model", "m", "--prompt", "tiles", "--tokens", 2, "--tiles", 2, "--json", *estimate]


def model(rng):
    from support.tiny_models import write_tiny

    name = rng.choice(["LlamaForCausalLM", "GPT2LMHeadModel", "ViTForImageClassification"])
    if not (folder := Path(name)).exists():
        with contextlib.redirect_stderr(io.StringIO()):
            write_tiny(name, folder, num_hidden_layers=1)
    chosen = spoil(folder, rng, "config.json" if name.startswith("ViT") else None)
    options = [] if chosen == "config.json" else ["--prompt", "w1 w2", "--tokens", 2]
    return ["model", "m", "--tiles", 2, "--json", *options, *["--estimate"] * (chosen != "model.safetensors")]


KINDS = {each.__name__: each for each in (target, sweep, solve, gpt2, model)}


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def check(arguments):
    """Whether it succeeded. If not, it must say why, and in either case print nothing that controls a terminal."""
    out, err, sys.argv = io.StringIO(), io.StringIO(), ["graphflow", *map(str, arguments)]
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            cli.main()
        except SystemExit as end:
            code = end.code
    said = err.getvalue()
    assert code in (0, 1, 2) and bool(code) == ("Error: " in said), said
    assert "\x1b" not in said and "Traceback" not in said and "designs failed" not in said, said + out.getvalue()
    if not code:
        json.loads(out.getvalue(), parse_constant=refuse)
    return not code


def main(cases, kind):
    arguments_of, succeeded = KINDS[kind], 0
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for seed in range(cases):
            arguments = arguments_of(random.Random(seed))
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                succeeded += check(arguments)
            except BaseException as error:
                error.add_note(f"seed {seed}: {arguments}")
                raise
    print(succeeded, cases - succeeded)


if __name__ == "__main__":
    sys.path.append(str(ROOT / "tests"))
    main(int(sys.argv[1]), sys.argv[2])
