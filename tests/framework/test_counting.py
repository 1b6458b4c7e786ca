"""Cycles counted from a codelet's code.

A target on which one row of the table costs 1, and all the others 0, turns the modelled time into a count of that row.
"""

import enum
import importlib
import math
from typing import NamedTuple

import numba
import numpy as np
import pytest
from llvmlite import ir
from numba.extending import intrinsic, register_jitable
from support.profiles import figures
from support.small import on_tile, step, variable

import graphflow as gf
from graphflow import InOut, Input, Output, Scratch, host, simd

FREE = dict.fromkeys(vars(gf.OpCycles()), 0)


def floats(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def build(codelet, target=None, **fields):
    graph = gf.Graph(target or gf.Target.mk2(tiles_per_chip=2))

    def connected(value):
        if isinstance(value, list):
            return [*map(connected, value)]
        return variable(graph, value) if isinstance(value, np.ndarray) else value

    return graph, step(graph, codelet, **{name: connected(value) for name, value in fields.items()})


def ran(graph, program, mode="fast"):
    with gf.Engine(graph, program, mode) as engine:
        engine.run()
        return engine.profile()


def worker_cycles(profile):
    return (profile.cycles.compute - profile.target.launch_cycles) // profile.target.workers


def count(row, codelet, how=gf.estimate, **fields):
    return worker_cycles(how(*build(codelet, gf.Target.mk2(tiles_per_chip=2, op_cycles=FREE | {row: 1}), **fields)))


def cycles(codelet, **fields):
    return worker_cycles(gf.estimate(*build(codelet, **fields)))


def accesses(codelet, **fields):
    """The loads and stores of the codelet as plain Python."""
    seen = {"load": 0, "store": 0}

    class Watched(np.ndarray):
        def __getitem__(self, index):
            value = super().__getitem__(index)
            seen["load"] += not isinstance(value, np.ndarray)
            return value

        def __setitem__(self, index, value):
            seen["store"] += 1
            super().__setitem__(index, value)

    codelet.__wrapped__(**{k: v.copy().view(Watched) if isinstance(v, np.ndarray) else v for k, v in fields.items()})
    return seen


@gf.codelet
def product(a: Input, b: Input, c: Output):
    rows, depth = a.shape
    for i in range(rows):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(depth):
                total += a[i, k] * b[k, j]
            c[i, j] = total


def row_sum(row, stop, start=0):
    total = np.float32(0)
    for j in range(start, stop):
        total += row[j]
    return total, stop - start


@gf.codelet
def triangle(a: Input, out: Output, every: int):
    i = 0
    while i < len(a):
        if i % every == 0:
            total, terms = row_sum(a[i], stop=i)
            for _ in range(terms):
                out[i] = total
        else:
            out[i] = a[i, i]
        i += 1


@gf.codelet
def sparse(starts: Input, columns: Input, x: Input, y: Output):
    for row in range(y.size):
        total = np.float32(0)
        for k in range(starts[row], starts[row + 1]):
            if columns[k] != row:
                total += x[columns[k]]
        y[row] = total


@gf.codelet
def insertion_sort(x: InOut):
    for i in range(1, x.size):
        key, j = x[i], i
        while j > 0 and x[j - 1] > key:
            x[j] = x[j - 1]
            j -= 1
        x[j] = key


CSR = {"starts": np.int32([0, 3, 3, 7]), "columns": np.int32([0, 1, 2, 0, 1, 2, 3]), "x": floats(4), "y": floats(3)}


@pytest.mark.parametrize(
    ("codelet", "fields"),
    [
        (product, {"a": floats(3, 5), "b": floats(5, 4), "c": floats(3, 4)}),
        (triangle, {"a": floats(11, 11), "out": floats(11), "every": 3}),
    ],
)
def test_an_estimate_counts_the_loads_and_stores_that_python_makes(codelet, fields):
    assert {row: count(row, codelet, **fields) for row in ("load", "store")} == accesses(codelet, **fields)
    estimate = gf.estimate(*build(codelet, **fields))
    assert estimate.assumptions == ()
    assert estimate.cycles == ran(*build(codelet, **fields)).cycles


@pytest.mark.parametrize(
    ("codelet", "fields"), [(sparse, CSR), (insertion_sort, {"x": np.float32([5, 1, 4, 1, 9, 2, 6, 0])})]
)
def test_a_run_counts_what_depends_on_data(codelet, fields):
    assert {row: count(row, codelet, ran, **fields) for row in ("load", "store")} == accesses(codelet, **fields)
    profile = ran(*build(codelet, **fields))
    assert [record.basis for record in profile.work] == ["counted"]
    estimate = gf.estimate(*build(codelet, **fields))
    assert [record.basis for record in estimate.work] == ["assumed"]
    assert estimate.assumptions
    assert all(any(text in caveat for caveat in estimate.caveats) for text in estimate.assumptions)


def test_every_mode_and_any_threads_count_alike(capsys):
    @gf.codelet
    def collatz(x: InOut[np.int32], work: Scratch[np.int32], worker: gf.Worker):
        if x[0] == 27 and worker.id == 0:
            print("once")
        for i in range(worker.id, x.size, worker.count):
            work[0] = x[i]
            while work[0] > 1:
                work[0] = work[0] // 2 if work[0] % 2 == 0 else 3 * work[0] + 1
            x[i] += 1

    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=4))
    x = variable(graph, np.arange(27, 27 + 80, dtype=np.int32).reshape(8, 10), np.arange(8)[:, None] % 4)
    compute_set = graph.add_compute_set()
    graph.add_vertices(compute_set, collatz, np.arange(8) % 4, x=x, work=1)
    found = []
    for mode, threads in (("python", 1), ("fast", 1), ("fast", 2), ("checked", 1)):
        with gf.Engine(graph, gf.Repeat(3, gf.Execute(compute_set)), mode, threads) as engine:
            engine.run()
            profile = engine.profile()
            found.append((profile.cycles, profile.cycles_by_line(), engine.read(x).tolist()))
            assert mode != "python" or capsys.readouterr().out == "once\n"
            engine.reset_profile()
            assert engine.profile().cycles_by_line() == {}
    assert all(each == found[0] for each in found)


def test_an_estimate_takes_the_costlier_side_and_runs_bounded_loops_out():
    @gf.codelet
    def search(x: Input, out: Output):
        for i in range(x.size):
            if x[i] < 0:
                break
            out[i] = 0 if x[i] < 5 else math.sin(x[i])

    assert count("sin", search, x=floats(9), out=floats(9)) == 9
    assert count("sin", search, ran, x=floats(9), out=floats(9)) == 4
    assert count("loop", sparse, **CSR) == (3 + 1) + 3 * (1 + 1)


def test_a_loop_that_the_assumptions_would_never_leave_runs_once():
    @gf.codelet
    def bubble_sort(x: InOut):
        swapped = True
        while swapped:
            swapped = False
            for i in range(x.size - 1):
                if x[i] > x[i + 1]:
                    x[i], x[i + 1], swapped = x[i + 1], x[i], True

    @gf.codelet
    def converge(x: InOut, limit: int):
        for turn in range(limit):
            if x[0] > 5:
                break
            for i in range(1 + turn * turn % 7):
                x[i] += 1

    @gf.codelet
    def skip(x: InOut, always: bool):
        while True:
            if x[0] > 5:
                break
            x[0] += 1
            if always:
                continue
            x[1] = 0

    assert count("store", bubble_sort, x=floats(10)) == 2 * 9
    assert count("store", skip, x=floats(2), always=True) == 1
    assert count("store", converge, x=floats(7), limit=3) == 1 + 2 + 5
    endless = gf.estimate(*build(converge, x=floats(7), limit=10**15))
    assert endless.flops == 1
    assert [text.endswith("runs once") for text in endless.assumptions] == [True]


def test_native_code_can_divide_in_128_bits_as_llvm_does_for_the_length_of_a_loop():
    @intrinsic
    def square_over(typing_context, a, b):
        def generate(context, builder, signature, args):
            a, b = (builder.zext(each, ir.IntType(128)) for each in args)
            return builder.trunc(builder.udiv(builder.mul(a, a), b), ir.IntType(64))

        return numba.int64(a, b), generate

    @gf.codelet(cycles=1, analyse=False)
    def wide(x: InOut):
        x[0] = square_over(x[0], x[1])

    assert on_tile(wide, x=np.int64([2**40, 3**30]))["x"][0] == 2**80 // 3**30


def test_a_check_that_raises_leaves_the_count_exact():
    @gf.codelet
    def root(x: InOut):
        for i in range(x.size):
            if x[i] < 0:
                raise ValueError("negative")
            x[i] = math.sqrt(x[i])

    assert gf.estimate(*build(root, x=floats(7))).assumptions == ()
    assert count("sqrt", root, x=floats(7)) == 7


def test_each_worker_is_counted_and_a_supervisor_shares():
    @gf.codelet
    def uneven(x: InOut, worker: gf.Worker):
        for i in range(10 * worker.id):
            x[i] = 0

    @gf.codelet(supervisor=True)
    def shared(x: InOut):
        for i in range(x.size):
            x[i] = 0

    # Starting the workers adds 11 tile cycles.
    assert count("store", uneven, x=floats(60)) == 50 + 1
    assert count("store", shared, x=floats(60)) == 10 + 1


def test_a_port_keeps_literals_and_indices_narrow():
    @gf.codelet
    def plain(x: Input, y: Output, alpha: float):
        for i in range(1, x.size - 1):
            y[i] = (1 - 2 * alpha) * x[i] + 0.5 * x[2 * (i // 2) - 1]

    narrow = gf.estimate(*build(plain, x=floats(102), y=floats(102), alpha=0.1))
    # Two loads, two products, a sum, a store, the shift, the loop and its number. `1 - 2 * alpha` is lifted out.
    assert worker_cycles(narrow) == 14 + 100 * 9 + 4
    assert narrow.flops == 3 * 100 + 2
    assert not any("emulated" in caveat for caveat in narrow.caveats)
    wide = gf.estimate(*build(plain, x=np.zeros(102), y=np.zeros(102), alpha=0.1))
    assert worker_cycles(wide) > 3 * 100 * wide.target.float64_slowdown
    assert any("float64 is emulated" in caveat and "'plain'" in caveat for caveat in wide.caveats)


def test_integers_cost_by_their_width_and_their_divisor():
    @gf.codelet
    def divide(x: InOut, by: int):
        for i in range(x.size):
            x[i] = x[i] // by + x[i] % 8

    assert count("integer_divide", divide, x=np.ones(10, np.int32), by=3) == 10
    assert count("integer_remainder", divide, x=np.ones(10, np.int32), by=3) == 0
    assert count("integer_divide", divide, x=np.ones(10, np.int64), by=3) == 10 * gf.Target().int64_slowdown


def test_float64_by_accident_is_a_finding_at_its_line():
    scale = 1 / np.sqrt(32)

    @gf.codelet
    def scaled(x: InOut):
        for i in range(x.size):
            x[i] *= scale

    profile = gf.estimate(*build(scaled, x=floats(10)))
    (finding,) = (each for each in profile.findings if each.kind == "accidental float64")
    assert profile.source_text(finding.source) == "x[i] *= scale"


def test_numpy_calls_cost_what_their_loops_do():
    @gf.codelet
    def loops(a: Input, x: Input, y: Output, total: Output):
        for i in range(len(a)):
            y[i] = np.sqrt(x[i]) * 2 + a[i, 0]
        running = np.float32(0)
        for i in range(x.size):
            running += x[i] * y[i]
        total[0] = running

    @gf.codelet
    def arrays(a: Input, x: Input, y: Output, total: Output):
        y[:] = np.sqrt(x) * 2 + a[:, 0]
        total[0] = np.dot(x, y)

    fields = {"a": floats(500, 2), "x": floats(500), "y": floats(500), "total": floats(1)}
    assert cycles(arrays, **fields) == pytest.approx(cycles(loops, **fields), abs=3)


@pytest.mark.slow
def test_the_shapes_of_numpy_results_are_followed():
    def formula(a, x):
        outer = np.outer(x, a.sum(axis=0))
        return np.concatenate((np.sort(outer.ravel()), np.diff(x[::2] + np.zeros(1, np.float32)), (a @ x[:3]).cumsum()))

    @gf.codelet
    def shapes(a: Input, x: Input, out: Output):
        out[0] = np.sin(formula(a, x)).sum()

    fields = {"a": floats(4, 3), "x": floats(9)}
    assert gf.estimate(*build(shapes, **fields, out=floats(1))).assumptions == ()
    assert count("sin", shapes, **fields, out=floats(1)) == formula(**fields).size


def test_a_size_that_depends_on_data_is_counted_in_the_run():
    @gf.codelet
    def chosen(x: Input, out: Output):
        out[0] = np.sin(x[x > 6]).sum()

    assert count("sin", chosen, ran, x=floats(10), out=floats(1)) == 3


def test_lists_tables_and_compiled_helpers():
    offsets = np.array([2, 0, 1])
    twice = numba.njit(lambda value, *factors: value * factors[0])

    @gf.codelet
    def gathered(parts: list[Input], out: Output):
        for k, part in enumerate(parts):
            for _ in range(offsets[k]):
                for value in part:
                    out[k] = twice(math.exp(value), 2)

    fields = {"parts": [floats(5), floats(7), floats(3)], "out": floats(3)}
    assert count("exp", gathered, **fields) == 2 * 5 + 3
    assert gf.estimate(*build(gathered, **fields)).assumptions == ()


def test_named_tuples_jitable_helpers_and_numbas_iterators_are_read():
    class Span(NamedTuple):
        scale: float
        stop: int

    @register_jitable
    def fill(x, span):
        for i in numba.prange(span.stop):
            x[0, i] = span.scale

    @gf.codelet
    def varied(x: InOut):
        fill(x, Span(x[1, 1], stop=x.shape[1] - 1))
        for (i, j), value in np.ndenumerate(x):
            x[i, j] = value

    estimate = gf.estimate(*build(varied, x=floats(3, 5)))
    assert not any("assum" in caveat for caveat in estimate.caveats)
    assert [count(row, varied, x=floats(3, 5)) for row in ("load", "store")] == [1 + 15, 4 + 15]


@pytest.mark.slow
def test_an_update_of_a_slice_is_one_pass_and_a_convolution_takes_every_pair():
    @gf.codelet
    def arrays(x: InOut, taps: Input):
        x[2:] += np.array((x[0], x[1], taps[0]))
        x[0] = np.sin(np.convolve(x, taps))[0]

    fields = {"x": floats(5), "taps": floats(4)}
    assert gf.estimate(*build(arrays, **fields)).assumptions == ()
    assert count("sin", arrays, **fields) == 8
    assert count("arithmetic", arrays, **fields) == 3 + 5 * 4
    # The small array, the update, the convolution, its sines, and the last element.
    assert count("store", arrays, **fields) == 3 + 3 + 8 + 8 + 1


def test_enumerations_ellipses_and_numpy_on_numbers_are_read():
    class Mode(enum.IntEnum):
        CLEAR, RAMP = 0, 1

    @gf.codelet
    def reset(x: InOut, mode: int):
        if mode == Mode.CLEAR:
            x[...] = np.where(x[0] > 0, x[1], x[2]) + x[3]
        else:
            x[:] = np.linspace(x[0], x[1], x.size)

    assert not any("assum" in caveat for caveat in gf.estimate(*build(reset, x=floats(9), mode=0)).caveats)
    assert [count("store", reset, x=floats(9), mode=mode) for mode in (0, 1)] == [9, 9 + 9]


def test_a_masked_load_is_a_load_and_may_pass_the_end():
    @gf.codelet
    def masked(x: InOut):
        x[0] = simd.sum(simd.load_where(x, 0, simd.iota(8) < x.size))

    assert count("function", masked, x=floats(5)) == 0
    assert count("load", masked, ran, x=floats(5)) == 8 // 2


def test_vertices_cost_the_same_in_any_order():
    def sorted_on(tiles):
        graph = gf.Graph(gf.Target.mk2(tiles_per_chip=20))
        x = variable(graph, np.random.default_rng(0).random((20, 9), np.float32), np.arange(20)[:, None])
        compute_set = graph.add_compute_set()
        for tile in tiles:
            graph.add_vertex(compute_set, insertion_sort, tile, x=x[tile])
        return figures(ran(graph, gf.Repeat(2, gf.Execute(compute_set))))

    assert sorted_on(range(20)) == sorted_on(range(19, -1, -1))


def test_no_count_follows_the_hosts_vectors(monkeypatch):
    @gf.codelet
    def total(x: Input, out: Output):
        lanes = simd.lanes(x)
        sums, whole = simd.zeros(x, lanes), x.size - x.size % lanes
        for i in range(0, whole, lanes):
            sums += simd.load(x, i, lanes)
        out[0] = simd.sum(sums) + x[whole:].sum()

    found = set()
    for size in (16, 32, 64):
        monkeypatch.setattr(
            importlib.import_module("graphflow.native.host_cpu"), "vector_bytes", lambda size=size: size
        )
        found.add(cycles(total, x=floats(1003), out=floats(1)))
    # A tile's vectors hold two floats, so this beats the 3 cycles an element of a plain loop.
    assert len(found) == 1
    assert 1003 < found.pop() < 1.5 * 1003


def test_cycles_by_line_add_up_and_survive_saving(tmp_path):
    profile = ran(*build(triangle, a=floats(40, 40), out=floats(40), every=1))
    by_line = profile.cycles_by_line("triangle")
    assert sum(by_line.values()) == sum(profile.cycles_by_operation().values()) == profile.cycles.compute
    by_text = {profile.source_text(line): spent for line, spent in by_line.items()}
    assert by_text["total += row[j]"] == pytest.approx(6 * 2 * sum(range(40)), abs=2)
    assert "total += row[j]" in profile.report()
    profile.save(tmp_path / "p.json")
    loaded = gf.Profile.load(tmp_path / "p.json")
    assert (loaded.work, loaded.caveats) == (profile.work, profile.caveats)


def test_what_cannot_be_counted_is_guessed_and_says_so():
    seen = []

    @gf.codelet
    def untyped(x: Input):
        seen.append(x[0])

    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    @gf.codelet
    def recursive(x: InOut):
        x[0] = factorial(int(x[1]))

    @gf.codelet
    def endless(x: InOut, start: int):
        while start != 1:
            start = start * 2 % 1000

    profile = ran(*build(untyped, x=floats(10)), "python")
    assert worker_cycles(profile) == 20 + 2 * 10
    assert any("'untyped'" in caveat and "numba cannot" in caveat for caveat in profile.caveats)
    assert "no estimate" in [finding.kind for finding in profile.findings]
    assert any("calls factorial" in caveat for caveat in ran(*build(recursive, x=floats(2))).caveats)
    stated = gf.codelet(endless.__wrapped__, cycles=5)
    assert cycles(stated, x=floats(1), start=2) == 5


def test_a_helper_that_catches_leaves_the_rest_counted():
    def careful(value):
        try:
            return math.sqrt(value)
        except Exception:
            return 0.0

    @gf.codelet
    def roots(x: InOut):
        for i in range(x.size):
            x[i] = careful(x[i])

    assert count("store", roots, x=floats(7)) == 7
    assert any("calls careful" in caveat for caveat in gf.estimate(*build(roots, x=floats(7))).caveats)


def test_tuned_code_needs_neither_a_function_for_a_floor_nor_the_hosts_float64():
    @gf.codelet(cycles=lambda x: x.size)
    def floors(x: InOut):
        total = np.float64(0)
        for i in range(x.size):
            total += np.floor(x[i])
        x[0] = total

    assert "cycles below peak" not in [each.kind for each in gf.estimate(*build(floors, x=floats(100))).findings]
    assert "cycles below peak" in [each.kind for each in gf.estimate(*build(floors, x=np.zeros(100))).findings]


def test_a_stated_cost_below_the_peak_is_a_finding():
    def kinds(stated):
        codelet = gf.codelet(product.__wrapped__, cycles=stated)
        profile = gf.estimate(*build(codelet, a=floats(32, 32), b=floats(32, 32), c=floats(32, 32)))
        assert (worker_cycles(profile), profile.flops) == (stated, 2 * 32**3)
        return [finding.kind for finding in profile.findings]

    at_peak = 2 * 32**3 // gf.Target().float32_matrix_flops_per_cycle
    assert "cycles below peak" in kinds(at_peak - 1)
    assert "cycles below peak" not in kinds(at_peak)


def test_the_caveats_and_the_rate_of_a_mixed_program():
    graph = gf.Graph(gf.Target.mk2(chips=17, tiles_per_chip=1))
    a, program = variable(graph, floats(8, 8)), gf.Sequence()
    program.add(step(graph, product, a=a, b=a, c=variable(graph, floats(8, 8))))
    host.add(graph, program, a, a)
    graph.record_slack("sorting", 107, 100)
    profile = gf.estimate(graph, program)
    counted = profile.cycles_by_codelet()["product"].compute / profile.cycles.compute
    shares, chips, slack = profile.caveats
    assert f"{counted:.0%} are counted from code and {1 - counted:.0%} are stated" in shares
    assert "17" in chips
    assert "sorting took slack: up to 7%" in slack
    assert profile.flops == 2 * 8**3 + 8**2
    assert all(text in profile.summary() for text in (*profile.caveats, "FLOP/s", "of the float32 peak"))


def test_map_counts_a_function_that_it_cannot_trace():
    graph, program = gf.Graph(gf.Target.mk2(tiles_per_chip=1, op_cycles=FREE | {"sin": 6})), gf.Sequence()
    host.map(graph, program, lambda v: math.sin(v) if v > 9 else 0.0, variable(graph, floats(100)))
    assert worker_cycles(ran(graph, program)) == 90 + 1


@gf.codelet
def draws(out: Output[np.float32], seed: int):
    for i in range(out.size):
        out[i] = gf.random.uniform(seed, i) + gf.random.normal(seed, i, stream=1) + (gf.random.bits(seed, i, 2) & 1)


@gf.codelet
def heads(out: Output[np.float32], seed: int):
    for i in range(out.size):
        if gf.random.uniform(seed, i) < 0.5:
            out[i] = 1


def test_a_random_number_is_one_operation_of_the_tiles_generator():
    fields = {"out": floats(10), "seed": 3}
    profile = gf.estimate(*build(draws, **fields))
    assert profile.cycles_by_operation()["random"] == 30 * profile.target.op_cycles.random * profile.target.workers
    assert not [name for name in profile.cycles_by_operation() if "64" in name or "log" in name]
    assert profile.caveats == ("Of the compute cycles, 100% are counted from code.",)


@pytest.mark.parametrize("how", [gf.estimate, ran])
def test_a_branch_on_a_random_number_is_counted_as_it_falls(how):
    expected = sum(gf.random.uniform(3, i) < 0.5 for i in range(100))
    assert count("store", heads, how, out=floats(100), seed=3) == expected
