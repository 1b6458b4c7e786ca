"""A profile as one HTML page that needs nothing else.

`content` and `listings` turn the profile into records, and `arrays`, `matrices` and `mesh` fit its data by tile and by
link into the room that is left. The scripts in `static` draw them, with the plotting library that `library` finds.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable
from functools import cache
from html import escape
from importlib.resources import files
from string import Template

from graphflow.report.page.arrays import TileArrays
from graphflow.report.page.content import content, shown
from graphflow.report.page.library import library
from graphflow.report.page.matrices import matrices
from graphflow.report.page.mesh import link_loads
from graphflow.report.profile import Profile

__all__ = ["framed", "page", "page_of"]

#: The page is no larger than this, unless its records alone are.
MOST_BYTES = 4_900_000
#: The parts of the room for data that the exchange matrices and the link loads may take.
_MATRIX_SHARE, _LINK_SHARE = 0.3, 0.25
#: They share one scope, and each uses only those before it.
_SCRIPTS = (
    *("dom", "format", "theme", "unpack", "model", "scopes", "grid", "selection", "address", "widgets", "table"),
    *("extent", "chart", "columns", "detail", "answer"),
    *("overview", "timeline", "steps", "code", "tiles", "memory", "exchange", "routers", "mesh"),
    *("tree", "dataflow", "main"),
)


def page(profile: Profile, most_bytes: int = MOST_BYTES) -> str:
    template = Template(_static("page.html"))
    title = f"profile on {escape(shown(profile.target.name))}"
    parts = {"title": title, "instead": "the profile as .txt", **_fixed_parts()}
    # Base 64 makes four characters of three bytes, and data that does not compress grows by less than 0.1%.
    room = int((most_bytes - len(template.safe_substitute(parts).encode())) * 0.749)

    arrays = TileArrays(profile.target.num_tiles)
    exchange, packed_matrices = matrices(profile, int(room * _MATRIX_SHARE))
    links, packed_links = link_loads(profile, int(room * _LINK_SHARE))
    records = json.dumps(content(profile, arrays) | exchange | links, separators=(",", ":")).encode()
    packed = {"records": records, "matrices": packed_matrices, "links": packed_links}
    packed = {name: zlib.compress(data) for name, data in packed.items()}
    packed["arrays"] = arrays.compressed(room - sum(map(len, packed.values())))
    # Users' text travels only inside these, so none of it can be read as markup.
    return template.substitute(parts | {name: _base64(data) for name, data in packed.items()})


def page_of(title: str, instead: str, scripts: Iterable[str], records: object) -> str:
    """Another page, which those scripts draw from the records alone. Without JavaScript, it says to save `instead`."""
    own = {
        "title": title,
        "instead": instead,
        **dict.fromkeys(("arrays", "matrices", "links"), ""),
        "script": "\n".join(_static(f"{name}.js") for name in scripts),
        "records": _base64(zlib.compress(json.dumps(records, separators=(",", ":")).encode())),
    }
    return Template(_static("page.html")).substitute(_fixed_parts() | own)


def framed(title: str, html: str) -> str:
    """For a notebook: a page in a frame of its own, so that several can show at once."""
    return (
        f'<iframe sandbox="allow-scripts" title="graphflow {title}" style="width:100%;height:820px;border:0" '
        f'srcdoc="{escape(html)}"></iframe>'
    )


@cache
def _fixed_parts() -> dict[str, str]:
    code, notice = library()
    return {
        "style": _static("page.css"),
        "script": "\n".join(_static(f"{name}.js") for name in _SCRIPTS),
        "notice": escape(notice),
        "library": _base64(zlib.compress(code)),
    }


def _static(name: str) -> str:
    return (files(__name__) / "static" / name).read_text(encoding="utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
