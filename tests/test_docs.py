"""The Python blocks of the README and the manual run. Those of one page share a namespace, and run in order."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"( *)(`{3,})\s*([^`\s]*)[^`]*")


def python_of(page):
    """The page with all but its Python blanked out, so that a line of the script is the same line of the page."""
    lines, opening = [], None
    for line in page.splitlines():
        fence, code = FENCE.fullmatch(line), ""
        if opening is None:
            opening = fence
        elif fence and fence[2].startswith(opening[2]) and not fence[3]:
            opening = None
        elif opening[3] == "python":
            code = line.removeprefix(opening[1])
        lines.append(code)
    assert opening is None, "A code block is never closed."
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}.py"
    script.write_text(python_of(page.read_text(encoding="utf-8")), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")


def test_only_python_blocks_are_run_and_they_keep_their_lines():
    page = ["prose", "```python", "a = 1", "```", "````text", "```python", "no", "```", "````"]
    page += ["- item", "  ```python", "  b = 2", "  ```", "```console", "$ no", "```"]
    assert {n: line for n, line in enumerate(python_of("\n".join(page)).splitlines()) if line} == {
        2: "a = 1",
        11: "b = 2",
    }
