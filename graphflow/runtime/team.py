"""Threads that share a phase's chunks.

One thread, the leader, walks the program. It announces a phase that is worth sharing, under a new *epoch*. Each thread
then works through its own queue of chunks and steals from the others, and the leader waits until all are done. It never
waits for a helper to arrive, so a helper that is asleep, descheduled or lost in a `fork` costs speed and nothing else.

Nothing is dealt out: a queue that was last used in another epoch counts as full. Nor do the threads share a counter.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

import numpy as np

from graphflow.native.pointers import (
    BASE,
    EXCEPTION,
    ROW,
    STATUS,
    WORD,
    acquire,
    call_kernel,
    compare_exchange,
    nanoseconds,
    peek,
    poke,
    release,
    sleep,
    spin,
)
from graphflow.regions.buffers import address_of, aligned_zeros
from graphflow.runtime import signals
from graphflow.runtime.kernels import entry

# A chunk is up to three kernel calls of four words each: gather, run and scatter. BASE_AT is the address of the word
# that its relative addresses count from, or 0 for the thread's scratch. The rest records a failure.
CALLS, BASE_AT, FAILED_ROW, FAILED_STATUS, FAILED_EXCEPTION, CHUNK_WORDS = 3, 12, 13, 14, 15, 16
# A phase is how long it last took one thread, how often it has run, and where each thread's chunks start and end.
# The leader writes the first two, so they keep apart from the rest.
NANOSECONDS, RUNS, CUTS = 0, 1, 16
# The team's words. Those that different threads write lie two cache lines apart.
THREADS, CHUNKS, STATE, HELPERS, FAILED, WORTH_SHARING = range(6)
# What is announced, with an epoch of 0 for nothing; and the leader's own: its last epoch, and all the helpers' chunks.
EPOCH, PHASE, LAST_EPOCH, HELPED, _MEMBERS = 16, 17, 32, 33, 48
# A member's words. Its queue is `epoch << 32 | claims from the back << 16 | claims from the front`, and DONE counts all
# the chunks that it has ever run.
QUEUE, DONE, FRAME, SCRATCH, _MEMBER_WORDS = 0, 1, 16, 24, 32
_EPOCHS = 1 << 31
IDLE, RUNNING, CLOSED = 0, 1, 2

#: Waiting spins this often before it sleeps. A thread that only spins starves others on a busy machine.
_SPINS, _SLEEP_MICROSECONDS = 20_000, 50
#: Waking a parked helper costs a run much less than starting a thread does.
_PARK_SECONDS = 2.0


def worth_sharing(threads: int) -> int:
    """A phase that takes one thread fewer nanoseconds than this is not shared. Under an eighth, it is seldom timed."""
    return 1500 * threads.bit_length()


def helpers_loop() -> Callable[[int, int], None]:
    return entry(_help)


class Team:
    """Helpers start when a phase wants them. After a run they spin for about a millisecond, then park, then end."""

    def __init__(self, threads: int, chunks: int, scratch_bytes: int) -> None:
        self.words = aligned_zeros(WORD * (_MEMBERS + threads * _MEMBER_WORDS)).view(np.int64)
        self._quick = self.words.data
        self.words[THREADS], self.words[CHUNKS] = threads, chunks
        self.words[WORTH_SHARING] = worth_sharing(threads)
        self.address = address_of(self.words)
        self._scratch = [aligned_zeros(scratch_bytes) for _ in range(threads)]
        self.words[_MEMBERS + SCRATCH :: _MEMBER_WORDS] = [address_of(scratch) for scratch in self._scratch]
        self._forget_helpers()

    def begin(self) -> None:
        if self._process != os.getpid():
            self._forget_helpers()
        with self._lock:
            self._quick[STATE], self._quick[FAILED] = RUNNING, 0

    def end(self) -> None:
        self._quick[STATE] = IDLE

    def start_helpers(self) -> None:
        native = helpers_loop()
        with self._wanted:
            self._wanted.notify_all()
            for member in range(1, self.words[THREADS]):
                if member not in self._helpers:
                    name = f"graphflow-{member}"
                    thread = threading.Thread(target=self._serve, args=(native, member), name=name, daemon=True)
                    try:
                        thread.start()
                    except RuntimeError:
                        # The system has no more threads to give, and the leader can do without.
                        break
                    self._helpers[member] = thread
            self.words[HELPERS] = 1

    def close(self) -> None:
        if self._process != os.getpid():
            return
        with self._wanted:
            self.words[STATE] = CLOSED
            self._wanted.notify_all()
            threads = list(self._helpers.values())
        # A garbage collection may close the team from one of its own threads.
        for thread in threads if threading.current_thread() not in threads else ():
            thread.join()

    def _forget_helpers(self) -> None:
        self._process, self._lock = os.getpid(), threading.RLock()
        self._wanted = threading.Condition(self._lock)
        self._helpers: dict[int, threading.Thread] = {}
        # A fork in the middle of another thread's run leaves a phase half done.
        self.words[_MEMBERS + DONE :: _MEMBER_WORDS] = 0
        self.words[[EPOCH, HELPED, HELPERS]] = 0

    def _serve(self, native: Callable[[int, int], None], member: int) -> None:
        while True:
            native(self.address, member)
            with self._wanted:
                if self.words[STATE] == RUNNING:
                    continue
                self.words[HELPERS] = 0
                if self.words[STATE] == CLOSED or not self._wanted.wait(_PARK_SECONDS):
                    del self._helpers[member]
                    self.words[HELPERS] = 0
                    return


def begin_leading(team: int) -> None:
    signals.enter(_frame(team, 0), peek(team, THREADS), _MEMBER_WORDS * WORD)


def end_leading(team: int) -> None:
    release(team, EPOCH, 0)
    signals.leave(_frame(team, 0))


def wants_sharing(team: int, phase: int) -> bool:
    threads = peek(team, THREADS)
    several = peek(phase, CUTS + threads) - peek(phase, CUTS) > 1
    return threads > 1 and several and peek(phase, NANOSECONDS) >= peek(team, WORTH_SHARING)


def run_phase(team: int, phase: int, share: bool) -> int:
    """Runs a phase as the leader. Returns the time if it looked at the clock, and otherwise 0."""
    first, end = peek(phase, CUTS), peek(phase, CUTS + peek(team, THREADS))
    runs = peek(phase, RUNS) + 1
    poke(phase, RUNS, runs)
    if share:
        return _share(team, phase, end - first)
    timed = peek(phase, NANOSECONDS) * 8 >= peek(team, WORTH_SHARING) or runs % 16 == 0
    started = nanoseconds() if timed else 0
    for chunk in range(first, end):
        _run_chunk(team, _member(team, 0), chunk)
    if not timed:
        return 0
    now = nanoseconds()
    poke(phase, NANOSECONDS, now - started)
    return now


def _share(team: int, phase: int, chunks: int) -> int:
    threads, epoch = peek(team, THREADS), _announce(team, phase)
    started, taken = nanoseconds(), 0
    now = started
    for victim in range(threads):
        more = _drain(team, phase, epoch, 0, victim)
        if more:
            # The search through empty queues is not timed, or with many threads every phase would seem long.
            now, taken = nanoseconds(), taken + more
            poke(phase, NANOSECONDS, (now - started) * chunks // taken)
    helped, waits = peek(team, HELPED) + chunks - taken, 0
    poke(team, HELPED, helped)
    while _done_by_helpers(team) < helped:
        waits += 1
        _wait(waits)
    return now


def _announce(team: int, phase: int) -> int:
    # A helper that reads one epoch both before and after the phase has therefore read that epoch's phase.
    release(team, EPOCH, 0)
    epoch = peek(team, LAST_EPOCH) + 1
    if epoch == _EPOCHS:
        epoch = 1
        for member in range(peek(team, THREADS)):
            release(_member(team, member), QUEUE, 0)
    poke(team, LAST_EPOCH, epoch)
    release(team, PHASE, phase)
    release(team, EPOCH, epoch)
    return epoch


def _done_by_helpers(team: int) -> int:
    done = 0
    for member in range(1, peek(team, THREADS)):
        done += acquire(_member(team, member), DONE)
    return done


def _help(team: int, member: int) -> None:
    threads, own, seen, waits = peek(team, THREADS), _member(team, member), 0, 0
    signals.enter(_frame(team, member), 0, 0)
    while True:
        epoch = acquire(team, EPOCH)
        if epoch and epoch != seen:
            phase, seen, waits = acquire(team, PHASE), epoch, 0
            for turn in range(threads):
                if acquire(team, EPOCH) != epoch:
                    break
                taken = _drain(team, phase, epoch, member, (member + turn) % threads)
                if taken:
                    release(own, DONE, peek(own, DONE) + taken)
            continue
        state = acquire(team, STATE)
        waits += 1
        if state == CLOSED or (state == IDLE and waits >= _SPINS):
            signals.leave(_frame(team, member))
            return
        _wait(waits)


def _wait(waits: int) -> None:
    if waits < _SPINS:
        spin()
    else:
        sleep(_SLEEP_MICROSECONDS)


def _drain(team: int, phase: int, epoch: int, member: int, victim: int) -> int:
    """Runs chunks from the front of a member's own queue, or the back of another's. Returns how many."""
    first, end, queue, taken = peek(phase, CUTS + victim), peek(phase, CUTS + victim + 1), _member(team, victim), 0
    # A claim is one chunk, unless there are too many for its 16 bits.
    each = (end - first >> 15) + 1
    claims = (end - first + each - 1) // each
    while claims:
        word = acquire(queue, QUEUE)
        current = word if word >> 32 == epoch else epoch << 32
        front, back = current & 0xFFFF, current >> 16 & 0xFFFF
        # To a helper that has fallen behind, a later phase's queue would look full.
        if front + back == claims or acquire(team, EPOCH) != epoch:
            break
        if compare_exchange(queue, QUEUE, word, current + (1 if victim == member else 1 << 16)) == word:
            start = first + each * (front if victim == member else claims - 1 - back)
            for chunk in range(start, min(start + each, end)):
                _run_chunk(team, _member(team, member), chunk)
                taken += 1
    return taken


def _run_chunk(team: int, member: int, index: int) -> None:
    chunk, frame = peek(team, CHUNKS) + index * CHUNK_WORDS * WORD, member + FRAME * WORD
    poke(frame, BASE, peek(peek(chunk, BASE_AT), 0) if peek(chunk, BASE_AT) else peek(member, SCRATCH))
    if run_calls(chunk, frame):
        poke(chunk, FAILED_ROW, peek(frame, ROW))
        poke(chunk, FAILED_STATUS, peek(frame, STATUS))
        poke(chunk, FAILED_EXCEPTION, peek(frame, EXCEPTION))
        release(team, FAILED, 1)


def run_calls(chunk: int, frame: int) -> bool:
    """Whether one failed."""
    for call in range(0, 4 * CALLS, 4):
        kernel = peek(chunk, call)
        if kernel and call_kernel(kernel, peek(chunk, call + 1), peek(chunk, call + 2), peek(chunk, call + 3), frame):
            return True
    return False


def _frame(team: int, member: int) -> int:
    return _member(team, member) + FRAME * WORD


def _member(team: int, member: int) -> int:
    return team + (_MEMBERS + member * _MEMBER_WORDS) * WORD
