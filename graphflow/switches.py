"""The host's optimisations that GRAPHFLOW_DISABLE can switch off."""

from __future__ import annotations

import os

from graphflow.errors import GraphError

OPTIMISATIONS = ("wavefronts", "swaps", "chains", "watches", "forks")


def enabled() -> set[str]:
    disabled = set(os.environ.get("GRAPHFLOW_DISABLE", "").lower().replace(",", " ").split())
    if unknown := disabled - set(OPTIMISATIONS):
        raise GraphError(f"GRAPHFLOW_DISABLE may list {', '.join(OPTIMISATIONS)}, not {min(unknown)!r}.")
    return set(OPTIMISATIONS) - disabled
