"""What an application says when it needs an extra that is not installed."""

from __future__ import annotations

import json
from importlib.util import find_spec

_PACKAGES = {
    "gpt2": ["huggingface_hub", "safetensors", "tokenizers"],
    "metis": ["pymetis"],
    "mlir": ["xdsl"],
    "torch": ["torch", "transformers"],
}


def require(extra: str) -> None:
    for package in _PACKAGES[extra]:
        if find_spec(package) is None:
            from graphflow.apps.files import InputError

            raise InputError(
                f"This needs the package {package}, from graphflow's {extra} extra. {how_to_install(extra)}"
            )


def how_to_install(extra: str) -> str:
    """From the wheel or repository that graphflow came from. Never by name alone: on PyPI that is another project."""
    from importlib.metadata import distributions

    records = (each.read_text("direct_url.json") for each in distributions(name="graphflow"))
    origin = json.loads(next(filter(None, records), "{}"))
    if vcs := origin.get("vcs_info"):
        # Older versions of pip refuse a repository's URL that has no host.
        url = origin["url"].replace("file:///", "file://localhost/")
        return f'Run: pip install "graphflow[{extra}] @ {vcs["vcs"]}+{url}@{vcs["commit_id"]}"'
    if "archive_info" in origin:
        return f'Run: pip install "graphflow[{extra}] @ {origin["url"]}"'
    return f'In graphflow\'s folder, run: pip install ".[{extra}]"'
