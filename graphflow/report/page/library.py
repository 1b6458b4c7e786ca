"""BokehJS, which draws the plots."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path

from graphflow.errors import ProfileError

_BUNDLES = ("bokeh.min.js", "bokeh-api.min.js")


def library() -> tuple[bytes, str]:
    """Its code and its licence. The Python package that carries them is slow to import, so it is only located."""
    spec = find_spec("bokeh")
    paths = [Path(spec.origin).parent / "server/static/js" / name for name in _BUNDLES] if spec and spec.origin else []
    if not paths or not all(path.is_file() for path in paths):
        raise ProfileError("The page draws with BokehJS, which is not installed. Run: pip install 'bokeh>=3.9,<4'")
    code = b"\n".join(path.read_bytes() for path in paths)
    notice = code.partition(b"/*!")[2].partition(b"*/")[0].decode()
    return code, re.sub(r"(?m)^ \* ?", "", notice).strip()
