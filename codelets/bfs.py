"""Breadth-first search on sets of nodes, which are stored as bits: `NODES` consecutive nodes to a *word*.

A *fan* is all the edges from one node into one word, as a mask. A *block* is the fans from one word into another.
A level of the search takes each fan at most once, and passes over a block that has nothing to add with one test.
"""

import numpy as np

from graphflow import InOut, Input, Output
from graphflow.codelets.costs import TEST, WIDE_TEST, WORD, share, shared_loop, tuned
from graphflow.codelets.least import BUSY, IDLE

NODES = 64
UNREACHED = -1
_NONE, _ONE = np.uint64(0), np.uint64(1)

# A block loads an index and tests two masks. A fan tests one bit, and loads and merges two halves.
_BLOCK, _FAN, _NODE = WORD + 2 * WIDE_TEST, TEST + 4 * WORD, TEST + WORD


@tuned(cycles=lambda distances, target: shared_loop(WORD * distances.size, target), supervisor=True)
def start_search(
    source: Input[np.int32],
    first_word: np.int32,
    frontier: Output[np.uint64],
    unseen: Output[np.uint64],
    distances: Output[np.int32],
) -> None:
    """Level 0, for frontier[words], unseen[words] and distances[words, NODES]."""
    for word in range(frontier.size):
        frontier[word], unseen[word] = _NONE, ~_NONE
        for bit in range(NODES):
            distances[word, bit] = UNREACHED
    word, bit = source[0] // NODES - first_word, source[0] % NODES
    if 0 <= word < frontier.size:
        frontier[word] = _ONE << np.uint64(bit)
        unseen[word], distances[word, bit] = ~frontier[word], 0


@tuned(cycles=2 * WORD)
def reset_level(level: Output[np.int32]) -> None:
    level[0] = 0


@tuned(cycles=4 * WORD)
def next_level(level: InOut[np.int32]) -> None:
    level[0] += 1


@tuned(
    cycles=lambda found, target: shared_loop(2 * WIDE_TEST * found.size, target),
    supervisor=True,
    watches=("frontier", "unseen"),
)
def expand(
    frontier: Input[np.uint64],
    unseen: Input[np.uint64],
    source_words: Input[np.uint32],
    block_ends: Input[np.uint32],
    block_words: Input[np.uint32],
    block_sources: Input[np.uint64],
    block_targets: Input[np.uint64],
    fan_ends: Input[np.uint32],
    fan_bits: Input[np.uint8],
    fans: Input[np.uint64],
    found: Output[np.uint64],
    workers: np.int32,
) -> int:
    """found[words] = those of unseen[words] that one of this tile's edges leads to from the frontier.

    A word's blocks end at its `block_ends`, and a block's fans at its `fan_ends`. A block leads from the
    `block_sources` of frontier word `block_words` to its `block_targets`. `source_words` lists each such word once.
    """
    quiet = 0
    while quiet < source_words.size and not frontier[source_words[quiet]]:
        quiet += 1
    first, cycles = np.uint32(0), int((WORD + WIDE_TEST) * quiet)
    for word in range(found.size):
        wanted, end = unseen[word], block_ends[word]
        if wanted and quiet < source_words.size:
            cycles += int(_BLOCK * np.int64(end - first))
            for block in range(first, end):
                active = frontier[block_words[block]] & block_sources[block]
                if (active != _NONE) & (wanted & block_targets[block] != _NONE):
                    start = fan_ends[block - np.uint32(1)] if block else np.uint32(0)
                    cycles += int(_FAN * np.int64(fan_ends[block] - start))
                    for fan in range(start, fan_ends[block]):
                        wanted &= ~(fans[fan] * (active >> np.uint64(fan_bits[fan]) & _ONE))
        found[word], first = unseen[word] ^ wanted, end
    return share(cycles, workers)


@tuned(
    cycles=lambda found, frontier, target: shared_loop(WIDE_TEST * (found.size + frontier.size), target),
    supervisor=True,
    watches=("found", "unseen"),
)
def advance(
    found: Input[np.uint64],
    found_ends: Input[np.uint32],
    frontier: Output[np.uint64],
    unseen: InOut[np.uint64],
    distances: InOut[np.int32],
    level: Input[np.int32],
    status: Output[np.int32],
    workers: np.int32,
) -> int:
    """Merges what the tiles found for each word into the next frontier[words], and gives its nodes their distance."""
    distance, first, changed = level[0], np.uint32(0), 0
    for word in range(frontier.size):
        new = _NONE
        for part in range(first, found_ends[word]):
            new |= found[part]
        frontier[word], first = new, found_ends[word]
        if new:
            unseen[word] &= ~new
            changed += 1
            for bit in range(NODES):
                if new >> np.uint64(bit) & _ONE:
                    distances[word, bit] = distance
    status[0] = BUSY if changed else IDLE
    return share(changed * NODES * _NODE, workers)
