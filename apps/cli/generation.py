"""What `gpt2 generate` and `model --prompt` share: showing text as its tokens come."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from graphflow.apps.cli import terminal
from graphflow.apps.cli.runs import Run


def show_tokens(
    run: Run, prompt: str, tokens: Iterable[int], most: int, decode: Callable[[list[int]], str]
) -> list[int]:
    """Prints the prompt and what follows it, and gives the tokens. With --json it shows progress towards `most`."""
    drawn, shown = list[int](), ""
    for token in tokens:
        drawn.append(token)
        if run.as_json:
            run.settings.progress("generate", len(drawn) / most)
            continue
        run.settings.progress("", None)
        # A character may take several tokens, and until its last the text ends in a replacement mark.
        text = prompt + decode(drawn).rstrip("\ufffd")
        terminal.show_text(text[len(shown) :])
        shown = text
    run.settings.progress("", None)
    if not run.as_json:
        terminal.show_text((prompt + decode(drawn))[len(shown) :] + "\n")
    return drawn
