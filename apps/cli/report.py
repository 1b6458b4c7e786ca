"""`graphflow report`."""

from __future__ import annotations

from dataclasses import asdict

import click

import graphflow as gf
from graphflow.apps.cli import options, terminal
from graphflow.apps.cli.paths import check_paths, text_writer, write_all
from graphflow.apps.cli.runs import modelled


@click.command()
@click.argument("source", metavar="PROFILE")
@click.option("--html", metavar="FILE", help="Write the report as a page.")
@click.option("--trace", metavar="FILE", help="Write Chrome trace events, which Perfetto opens.")
@click.option("--compare", metavar="OTHER", help="Show what changes, step by step, from PROFILE to this profile.")
@click.option("--all", "everything", is_flag=True, help="List every step and finding.")
@options.as_json
def report(
    source: str, html: str | None, trace: str | None, compare: str | None, everything: bool, as_json: bool
) -> None:
    """Read a profile that was saved as .json."""
    if compare is not None and (everything or as_json):
        raise click.UsageError("--compare prints a table of its own, so it cannot be used with --all or --json.")
    check_paths()

    profile = gf.Profile.load(source)
    other = None if compare is None else gf.Profile.load(compare)
    write_all({html: text_writer(profile.html), trace: profile.save_trace})
    if other is not None:
        terminal.show(f"First: {source}\nSecond: {compare}\n{profile.compare(other)}")
    elif as_json:
        findings = [asdict(finding) for finding in profile.findings]
        terminal.print_json({"model": modelled(profile), "fits": profile.fits, "findings": findings})
    else:
        terminal.show(profile.report() if everything else profile.summary())
