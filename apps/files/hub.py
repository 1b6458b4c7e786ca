"""The files of a model, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors

import graphflow as gf
from graphflow.apps.files import InputError
from graphflow.apps.files.errors import quote

_LFS_POINTER = b"version https://git-lfs"
_MOST_UNUSED_IDS = 100_000


class Source:
    def __init__(self, place: str | os.PathLike[str]) -> None:
        self.name, folder = os.fspath(place), Path(place).expanduser()
        self._folder = folder if folder.exists() else None
        if self._folder is not None and not self._folder.is_dir():
            raise InputError(f"{self.name} is a file. Give the folder that holds the model's config.json and weights.")

    def required(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise InputError(f"{self.name} has no {name}, so it is not a model in Hugging Face's layout.")

    def find(self, name: str, *, optional: bool = False) -> Path | None:
        """An `optional` file counts as absent if it is not cached and the hub is out of reach, as in `transformers`."""
        if self._folder is not None:
            return _fetched(self._folder / name) if (self._folder / name).is_file() else None
        try:
            cached = huggingface_hub.try_to_load_from_cache(self.name, name)
            if cached is None:
                return Path(huggingface_hub.hf_hub_download(self.name, name))
            # The cache also remembers the files that a model lacks, which lets it be used offline.
            return Path(cached) if isinstance(cached, str) else None
        except (errors.HFValidationError, errors.RepositoryNotFoundError):
            fault = "nor a model on the Hugging Face hub that is open to you"
        except errors.LocalEntryNotFoundError:
            if optional:
                return None
            if constants.HF_HUB_OFFLINE:
                raise InputError(
                    f"{self.name} is not a folder, and its {name} is not in the Hugging Face cache. "
                    "Check the name, or unset HF_HUB_OFFLINE to download it."
                ) from None
            fault = "nor a model that the Hugging Face hub could supply just now"
        except errors.EntryNotFoundError:
            return None
        except Exception as error:
            # The library passes on the exceptions of whichever HTTP client it uses.
            fault = f"and the Hugging Face hub did not supply its {name} ({str(error).partition(chr(10))[0]:.200})"
        raise InputError(f"{self.name} is not a folder, {fault}. Check the name, and your connection.")


def _fetched(path: Path) -> Path:
    """A clone that was made without Git LFS has a few lines of text in place of each large file."""
    with reading(path), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in its folder to fetch the file.")
    return path


def read_json(path: Path) -> Any:
    with reading(path):
        if not (data := path.read_bytes()).strip():
            raise InputError(f"{path} is empty. Download or save it again.")
        return json.loads(data)


def check_vocabulary(path: Path, ids: Mapping[str, Any]) -> None:
    """`tokenizers` lists every id that is unused, and aborts the process if memory does not hold them."""
    for token, number in ids.items():
        if isinstance(number, int) and number > len(ids) + _MOST_UNUSED_IDS:
            raise InputError(
                f"{path} is damaged: it has {len(ids):,} tokens, and the id of {quote(token)} is {number:,}."
            )


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (gf.GraphflowError, MemoryError):
        raise
    except Exception as error:
        # tokenizers raises nothing more particular.
        raise InputError(f"{path} is damaged, or cannot be read: {error!s:.200}.") from None
