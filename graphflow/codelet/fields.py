"""The annotations that a codelet's parameters may have."""

from __future__ import annotations

import enum
import typing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from graphflow.dtypes import as_dtype
from graphflow.errors import CodeletError, GraphError


class Kind(enum.Enum):
    INPUT = "Input"
    OUTPUT = "Output"
    IN_OUT = "InOut"
    SCRATCH = "Scratch"
    STATE = "state"
    WORKER = "Worker"


class Worker(NamedTuple):
    """A parameter of this type makes the vertex a multi-vertex, which runs once for each `id` below `count`."""

    id: int
    count: int  # type: ignore[assignment]


@dataclass(frozen=True)
class Field:
    kind: Kind
    #: None where any dtype will do.
    dtype: np.dtype | None = None
    name: str = ""
    jagged: bool = False
    #: State that is annotated with one of Python's own types, which a port would not keep at 64 bits.
    weak: bool = False

    @property
    def reads(self) -> bool:
        return self.kind in (Kind.INPUT, Kind.IN_OUT)

    @property
    def writes(self) -> bool:
        return self.kind in (Kind.OUTPUT, Kind.IN_OUT)

    def words(self, ndim: int) -> int:
        """In a row of a vertex table."""
        return 1 if self.kind is Kind.STATE else 2 if self.jagged else 1 + ndim

    @property
    def is_tensor(self) -> bool:
        return self.reads or self.writes

    @property
    def required_dtype(self) -> np.dtype:
        assert self.dtype is not None
        return self.dtype

    def __getitem__(self, dtype: Any) -> Field:
        return replace(self, dtype=as_dtype(dtype))

    def __repr__(self) -> str:
        return self.kind.value + ("" if self.dtype is None else f"[{self.dtype}]")


class FieldType(NamedTuple):
    dtype: np.dtype
    ndim: int


#: What native code is specialised on: the type of each field but the worker.
Signature = tuple[FieldType, ...]

if TYPE_CHECKING:
    # To a type checker a field is the array that it arrives as.
    T = TypeVar("T", bound=np.generic)
    Input: TypeAlias = np.ndarray[Any, np.dtype[T]]
    Output: TypeAlias = np.ndarray[Any, np.dtype[T]]
    InOut: TypeAlias = np.ndarray[Any, np.dtype[T]]
    Scratch: TypeAlias = np.ndarray[Any, np.dtype[T]]
else:
    Input, Output, InOut, Scratch = (Field(kind) for kind in (Kind.INPUT, Kind.OUTPUT, Kind.IN_OUT, Kind.SCRATCH))


def field_of(codelet: str, name: str, annotation: object) -> Field:
    what = f"Parameter {name!r} of codelet {codelet!r}"
    if annotation is Worker:
        return Field(Kind.WORKER, None, name)
    if name in ("tile", "tiles"):
        raise CodeletError(f"{what} has the name of an argument of add_vertex or add_vertices. Rename it.")
    if isinstance(annotation, Field):
        if annotation.kind is Kind.SCRATCH and annotation.dtype is None:
            raise CodeletError(f"{what} needs a dtype, as in Scratch[np.float32].")
        return replace(annotation, name=name)
    if typing.get_origin(annotation) is list:
        (item,) = typing.get_args(annotation)
        if isinstance(item, Field) and item.is_tensor:
            return replace(item, name=name, jagged=True)
    try:
        if isinstance(annotation, type | np.dtype):
            return Field(Kind.STATE, as_dtype(annotation), name, weak=annotation is int or annotation is float)
    except GraphError:
        pass
    found = "has no annotation" if annotation is None else f"is annotated {annotation!r}"
    raise CodeletError(
        f"{what} {found}. Use Input, Output or InOut (or a list of one), Scratch, gf.Worker, "
        "or int, float, bool or a NumPy scalar type for state."
    )
