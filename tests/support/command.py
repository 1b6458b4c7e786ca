"""Runs a command in this process, as its entry point would."""

import json
import warnings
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
