"""The control tree as instructions for the interpreter. Each compound node is a subroutine, so none is repeated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphflow.compiler.schedule import Block, Branch, Control, Loop, Node, Parallel, Run, While
from graphflow.dtypes import is_float
from graphflow.regions.arrays import Ints, ints
from graphflow.runtime import interpreter as op

Instruction = tuple[int, int, int]


class Bytecode(NamedTuple):
    code: Ints
    entries: dict[str, int]
    stack_words: int


def decode(dtype: np.dtype) -> Instruction:
    """Turns the bytes of one element into an integer. A float loses its sign, so that -0.0 is zero."""
    spare = 64 - 8 * dtype.itemsize + is_float(dtype)
    return op.DECODE, spare, int(dtype.kind == "i" or not spare)


def assemble(control: Control, steps: Sequence[Sequence[Instruction]]) -> Bytecode:
    """`steps` has the instructions that run each step."""
    assembler = _Assembler(control, steps)
    depth: list[int] = []
    for index, node in enumerate(control.nodes):
        depth.append(2 + op.OVERLAP_WORDS + max((depth[child] for child in node.children), default=0))
        if node.children:
            assembler.subroutine(index, node)
    entries = {}
    for name, root in control.roots.items():
        entries[name] = len(assembler.code)
        assembler.call(root)
        assembler.emit(op.END)
    return Bytecode(ints(assembler.code), entries, max(depth))


class _Assembler:
    def __init__(self, control: Control, steps: Sequence[Sequence[Instruction]]) -> None:
        self.control, self.steps = control, steps
        self.code: list[list[int]] = []
        self.start: dict[int, int] = {}

    def emit(self, operation: int, a: int = 0, b: int = 0) -> int:
        self.code.append([operation, a, b])
        return len(self.code) - 1

    def land(self, *jumps: int) -> None:
        for jump in jumps:
            self.code[jump][1] = len(self.code)

    def call(self, index: int) -> None:
        node = self.control.nodes[index]
        if isinstance(node, Run):
            self.code += [list(instruction) for instruction in self.steps[node.step]]
        elif node.children:
            self.emit(op.CALL, self.start[index])

    def subroutine(self, index: int, node: Node) -> None:
        self.start[index] = len(self.code)
        match node:
            case Block(children):
                for child in children:
                    self.call(child)
            case Loop((prelude, body), count):
                self.call(prelude)
                if count is not None:
                    self.emit(op.SET, count)
                self.emit(op.PUSH)
                test = self.emit(op.NEXT)
                self.call(body)
                self.emit(op.JUMP, test)
                self.land(test)
            case While((head, body), goes_on_if):
                self.call(head)
                leave = self.emit(op.JUMP_IF)
                if not goes_on_if:
                    stay, leave = leave, self.emit(op.JUMP)
                    self.land(stay)
                self.call(body)
                self.emit(op.JUMP, self.start[index])
                self.land(leave)
            case Branch((test, *cases, default), values):
                self.call(test)
                jumps = [self.emit(op.JUMP_IF, 0, value - (value >= 2**63) * 2**64) for value in values]
                self.call(default)
                for jump, case in zip(jumps, cases, strict=True):
                    self.emit(op.RETURN)
                    self.land(jump)
                    self.call(case)
            case Parallel(parts):
                self.emit(op.FORK)
                for part in parts:
                    self.call(part)
                    self.emit(op.PART)
                self.emit(op.JOIN)
        self.emit(op.RETURN)
