"""Matrices and vectors, read from files as people have them and written back."""

from graphflow.apps.files.casting import cast_values
from graphflow.apps.files.errors import InputError, InputWarning
from graphflow.apps.files.reading import read_matrix, read_vector
from graphflow.apps.files.writing import check_writable, write_vector

__all__ = [
    "InputError",
    "InputWarning",
    "cast_values",
    "check_writable",
    "read_matrix",
    "read_vector",
    "write_vector",
]
