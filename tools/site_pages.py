"""MkDocs hooks for the pages that are not in docs/: the README, the examples and the API reference."""

from __future__ import annotations

import importlib
import inspect
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
PUBLIC = [
    *("graphflow" + name for name in ("", ".simd", ".random", ".model", ".host")),
    *("graphflow.apps" + name for name in ("", ".files", ".gpt2", ".mlir", ".model")),
]


def on_files(files: Any, config: Any) -> Any:
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    pages = {"index.md": readme, "examples.md": _examples(), "api.md": _reference()}
    for name, text in (pages | {"LICENSE": (ROOT / "LICENSE").read_text(encoding="utf-8")}).items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links to the examples' folder and files lead to their page."""
    return re.sub(
        r"\]\((?:\.\./)?examples(?:/(\w+)\.(?:py|toml))?\)",
        lambda link: f"](examples.md#{link[1] or 'examples'})",
        markdown,
    )


def _examples() -> str:
    scripts = sorted(path for path in (ROOT / "examples").iterdir() if path.suffix in (".py", ".toml"))
    blocks = (f"## {s.stem}\n```{s.suffix[1:]}\n{s.read_text(encoding='utf-8')}```" for s in scripts)
    return "\n".join(["# Examples", *blocks])


def _reference() -> str:
    lines = ["# API reference"]
    for module in map(importlib.import_module, PUBLIC):
        lines.append(f"## {module.__name__}")
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.ismodule(value):
                # The applications are loaded on first use, so their package's source does not show them.
                lines.append(
                    f"::: {value.__module__ if module.__name__ == 'graphflow.apps' else module.__name__}.{name}"
                )
    return "\n\n".join(lines)
