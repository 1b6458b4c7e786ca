"""Runs a command as its entry point would."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def invoke(main, arguments, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["command", *map(str, arguments)])
    with warnings.catch_warnings(), pytest.raises(SystemExit) as caught:
        main()
    return Result(caught.value.code, *capsys.readouterr())


def launch(program, *arguments, cwd=None, **variables):
    """In a process of its own, with this environment's programs first on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if shutil.which(program, path=path) is None:
        pytest.skip(f"{program} is not installed")
    command, environment = [program, *map(str, arguments)], os.environ | {"PATH": path} | variables
    # The limit only turns a hang into a failure.
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=400)
    return Result(done.returncode, done.stdout, done.stderr)
