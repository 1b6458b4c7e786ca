"""A profile as one HTML page that needs nothing else."""

from __future__ import annotations

from html import escape

from graphflow.report.profile import Profile


def page(profile: Profile) -> str:
    return f'<!doctype html>\n<meta charset="utf-8">\n<title>graphflow</title>\n<pre>{escape(profile.report())}</pre>\n'


def framed(profile: Profile) -> str:
    """For a notebook: the page in a frame of its own, so that several can show at once."""
    return f'<iframe sandbox="allow-scripts" style="width:100%;height:720px" srcdoc="{escape(page(profile))}"></iframe>'
