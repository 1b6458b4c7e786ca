"""The native loop that walks a program. It comes back to Python only when it has to, and can always be resumed."""

from __future__ import annotations

from graphflow.native.pointers import WORD, add, call_with_pointers, nanoseconds, peek, poke, sleep
from graphflow.runtime.team import FAILED, HELPERS, begin_leading, end_leading, run_phase, wants_sharing

# An instruction is an operation and two operands, a and b.
INSTRUCTION_WORDS = 3
(
    PHASE,  # run the phase at address a
    COUNT,  # the step whose ledger is at address a has run
    VISIT,  # add one to the word at address a
    HOST,  # hand task a to Python, unless b is the address of a zero
    SEND,  # start the messages of the exchange at address a
    WAIT,  # until they have all gone and come, or MPI has failed
    SET,  # VALUE = a
    DECODE,  # VALUE = its low 64 - a bits, sign-extended if b
    PUSH,  # start a loop of VALUE rounds
    NEXT,  # start a round of that loop, or end it and jump to a
    TAKE,  # start a batch of VALUE rounds of that loop if b more would be left, or else jump to a
    ADD,  # end the batch: for each of the b pairs at address a, add the second to the word at the first
    JUMP,  # to a
    JUMP_IF,  # to a if VALUE == b
    CALL,  # the code at a
    RETURN,
    ROW,  # WINDOW = row VALUE of the channel at address a; b is the step
    ADVANCE,  # VALUE = the next row of the channel at address a, wrapping round
    FORK,  # begin an Overlap
    PART,  # end one of its parts
    JOIN,  # end it
    END,
) = range(22)

# The machine's registers. The clocks count modelled cycles: on the tiles, on the host link in and out, and hidden.
CODE, TEAM, STACK, PC, TOP, VALUE, WINDOW, IN_BATCH, TILES, INWARD, OUTWARD, HIDDEN, REGISTERS = range(13)
# A step's ledger starts with its fixed cost on each of the first three clocks.
RUNS, RETURNED, LEDGER_WORDS = 3, 4, 5
# A channel is an array of rows on the host.
ADDRESS, ROWS, ROW_BYTES, CURSOR, CHANNEL_WORDS = range(5)
# An exchange between ranks has MPI's two functions, its requests, how often it has started, and MPI's last return code.
START_ALL, TEST_ALL, REQUESTS, HANDLES, STATUSES, ENDED, STARTED, ERROR, EXCHANGE_WORDS = range(9)
#: A rank asks this often before it starts to sleep, since there may be more ranks than cores.
_POLLS, _SLEEP_MICROSECONDS = 2000, 50
#: An open Overlap keeps the three clocks and the time at its start, the time at its last part's end, and its slowest.
OVERLAP_WORDS = 6

# Why the interpreter came back.
FINISHED, PAUSED, WANTS_HOST, WANTS_HELPERS, KERNEL_FAILED, BAD_ROW = range(6)
#: How long it runs before it lets Python see Ctrl-C and report progress.
_SLICE_NANOSECONDS = 50_000_000


def interpret(machine: int) -> int:
    code, team, stack = peek(machine, CODE), peek(machine, TEAM), peek(machine, STACK)
    pc, top = peek(machine, PC), peek(machine, TOP)
    deadline = nanoseconds() + _SLICE_NANOSECONDS
    now, executed, reason, in_batch = 0, 0, PAUSED, peek(machine, IN_BATCH) != 0
    begin_leading(team)
    # In the middle of a batch, the tiles are at different steps.
    while (now < deadline or in_batch) and reason == PAUSED:
        instruction = code + pc * INSTRUCTION_WORDS * WORD
        operation, a, b = peek(instruction, 0), peek(instruction, 1), peek(instruction, 2)
        pc += 1
        executed += 1
        if operation == PHASE:
            share = wants_sharing(team, a)
            if share and not peek(team, HELPERS):
                pc -= 1
                reason = WANTS_HELPERS
            else:
                now = run_phase(team, a, share)
                reason = KERNEL_FAILED if peek(team, FAILED) else PAUSED
        elif operation == COUNT:
            add(a, RUNS, 1)
            for clock in range(3):
                add(machine, TILES + clock, peek(a, clock))
        elif operation == VISIT:
            add(a, 0, 1)
        elif operation == NEXT:
            if peek(stack, top - 1) > 0:
                add(stack, top - 1, -1)
            else:
                pc, top = a, top - 1
        elif operation == TAKE:
            in_batch = peek(stack, top - 1) >= peek(machine, VALUE) + b
            add(stack, top - 1, -peek(machine, VALUE) * in_batch)
            pc = pc if in_batch else a
        elif operation == ADD:
            for pair in range(b):
                add(peek(a, 2 * pair), 0, peek(a, 2 * pair + 1))
            in_batch = False
        elif operation == JUMP or operation == JUMP_IF:
            pc = a if operation == JUMP or peek(machine, VALUE) == b else pc
        elif operation == PUSH or operation == CALL:
            poke(stack, top, pc if operation == CALL else peek(machine, VALUE))
            pc, top = a if operation == CALL else pc, top + 1
        elif operation == RETURN:
            pc, top = peek(stack, top - 1), top - 1
        elif operation == SET:
            poke(machine, VALUE, a)
        elif operation == DECODE:
            extended = peek(machine, VALUE) << a >> a
            poke(machine, VALUE, extended if b else extended & ~(-1 << 64 - a))
        elif operation == ROW:
            poke(machine, WINDOW, peek(a, ADDRESS) + peek(machine, VALUE) * peek(a, ROW_BYTES))
            reason = PAUSED if 0 <= peek(machine, VALUE) < peek(a, ROWS) else BAD_ROW
        elif operation == ADVANCE:
            poke(machine, VALUE, peek(a, CURSOR))
            poke(a, CURSOR, (peek(a, CURSOR) + 1) % peek(a, ROWS))
        elif operation == HOST:
            reason = PAUSED if b and not peek(b, 0) else WANTS_HOST
        elif operation == END:
            reason = FINISHED
        elif operation == SEND:
            poke(a, ERROR, call_with_pointers(peek(a, START_ALL), peek(a, REQUESTS), (peek(a, HANDLES),)))
            add(a, STARTED, 0 if peek(a, ERROR) else 1)
        elif operation == WAIT:
            if not peek(a, ERROR) and not _arrived(a, deadline):
                pc, now, in_batch = pc - 1, deadline, False
        else:
            top = _overlap(operation, machine, stack, top)
        if executed % 256 == 0:
            now = nanoseconds()
    end_leading(team)
    poke(machine, PC, pc)
    poke(machine, TOP, top)
    poke(machine, IN_BATCH, in_batch)
    return reason


def _arrived(exchange: int, deadline: int) -> bool:
    polls, pointers = 0, (peek(exchange, HANDLES), exchange + ENDED * WORD, peek(exchange, STATUSES))
    while polls < _POLLS or nanoseconds() < deadline:
        poke(exchange, ERROR, call_with_pointers(peek(exchange, TEST_ALL), peek(exchange, REQUESTS), pointers))
        if peek(exchange, ENDED) or peek(exchange, ERROR):
            return True
        polls += 1
        if polls >= _POLLS:
            sleep(_SLEEP_MICROSECONDS)
    return False


def _overlap(operation: int, machine: int, stack: int, top: int) -> int:
    """The parts run one after another. The model then takes back all but the slowest part or the busiest clock."""
    time = peek(machine, TILES) + peek(machine, INWARD) + peek(machine, OUTWARD) - peek(machine, HIDDEN)
    if operation == FORK:
        for word in range(OVERLAP_WORDS):
            poke(stack, top + word, peek(machine, TILES + word) if word < 3 else time if word < 5 else 0)
        return top + OVERLAP_WORDS
    record = stack + (top - OVERLAP_WORDS) * WORD
    slowest = max(peek(record, 5), time - peek(record, 4))
    poke(record, 4, time)
    poke(record, 5, slowest)
    if operation == PART:
        return top
    for clock in range(3):
        slowest = max(slowest, peek(machine, TILES + clock) - peek(record, clock))
    add(machine, HIDDEN, time - peek(record, 3) - slowest)
    return top - OVERLAP_WORDS
