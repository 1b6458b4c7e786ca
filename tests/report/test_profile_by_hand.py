"""Small cases, worked on a machine with round numbers."""

import numpy as np
import pytest
from support.profiles import check_sums, ran, sample, spend, work
from support.small import bump, ints, step, temporary

import graphflow as gf

SYNC, LAUNCH, LATENCY = 100, 50, 20


@pytest.fixture
def graph():
    timing = {"sync_cycles": SYNC, "launch_cycles": LAUNCH, "exchange_latency_cycles": LATENCY, "clock_hz": 1e9}
    rates = {"exchange_bytes_per_cycle": 4, "copy_bytes_per_cycle": 8, "tiles_per_bus": 1}
    link = {"host_link_latency_seconds": 0, "host_link_bytes_per_second": 1e9}
    return gf.Graph(gf.Target.mk2(tiles_per_chip=3, workers=2, reserved_bytes=1000, **timing, **rates, **link))


def test_a_superstep_by_tile_codelet_and_field(graph):
    far, near = ints(graph, np.zeros(16), 2, "far"), ints(graph, np.zeros(16), 1, "near")
    out, counter = ints(graph, [0, 0], [0, 1], "out"), ints(graph, np.zeros(8), 0, "counter")
    with graph.scope("outer"):
        both = graph.add_compute_set("both")
    graph.add_vertex(both, work, 0, x=far, y=out[:1])  # Fetches 64 bytes, and takes 160 worker cycles.
    graph.add_vertex(both, work, 1, x=near[:4], y=out[1:])  # 40 worker cycles.
    graph.add_vertex(both, bump, 0, x=counter[::2])  # Gathers 16 bytes and scatters them; 10 worker cycles.
    profile = gf.estimate(graph, gf.Repeat(10, gf.Execute(both)))

    (record,) = profile.steps
    assert (record.kind, record.name, record.scope, record.runs) == ("compute", "outer/both", "outer", 10)
    assert profile.source_text(record.source) == 'both = graph.add_compute_set("both")'
    assert record.cycles == gf.Cycles(compute=10 * (LAUNCH + 2 * 160), copy=40, exchange=10 * (LATENCY + 16), sync=1000)
    assert record.overhead_cycles == 10 * (SYNC + LAUNCH + LATENCY)
    assert profile.seconds == pytest.approx(5100e-9)

    by_tile = profile.cycles_by_tile()
    assert by_tile.compute.tolist() == [3700, 1300, 500]
    assert by_tile.copy.tolist() == [40, 0, 0]
    assert by_tile.exchange.tolist() == [360, 0, 360]
    assert by_tile.sync.tolist() == [1000] * 3
    assert by_tile.idle.tolist() == [0, 2800, 3240]
    assert {k: v.tolist() for k, v in profile.busy_by_tile().items()} == {"work": [1600, 400, 0], "bump": [100, 0, 0]}
    assert profile.exchange_matrix().tolist() == [[0, 0, 0], [0, 0, 0], [640, 0, 0]]
    assert profile.exchange_matrix(grain=2).tolist() == [[0, 0], [640, 0]]

    # They share tile 0 as 160 to 10.
    assert profile.cycles_by_codelet() == {
        "work": gf.Cycles(compute=3482, exchange=360, sync=941),
        "bump": gf.Cycles(compute=218, copy=40, sync=59),
    }
    assert [(c.name, c.vertices, c.busy_cycles) for c in record.codelets] == [("work", 2, 2000), ("bump", 1, 100)]
    fetched, rearranged = record.fields
    assert (fetched.codelet, fetched.name, fetched.exchanged_bytes, fetched.copied_bytes) == ("work", "x", 640, 0)
    assert (rearranged.codelet, rearranged.copied_bytes, rearranged.copy_cycles) == ("bump", 320, 40)
    assert [profile.allocations[index].name for index in rearranged.variables] == ["counter"]
    assert "counter[::2]" in profile.source_text(rearranged.source)
    assert {profile.allocations[index].name for index in record.writes} == {"out", "counter"}
    check_sums(profile)


def test_cycles_that_codelets_return(graph):
    left, both = ints(graph, [[3], [1]], [[0], [1]]), graph.add_compute_set("both")
    graph.add_vertices(both, spend, [0, 1], left=left)
    program = gf.Repeat(2, gf.Execute(both))
    profile = ran(graph, program)
    assert profile.cycles == gf.Cycles(compute=2 * LAUNCH + 2 * (305 + 205), sync=2 * SYNC)
    assert profile.cycles_by_tile().compute.tolist() == [100 + 1020, 100 + 2 * (105 + 5), 100]
    assert profile.busy_by_tile()["spend"].tolist() == [510, 110, 0]
    assert profile.assumptions == () and profile.measured.mode == "python" and profile.measured.run_seconds > 0
    check_sums(profile)

    estimate = gf.estimate(graph, program)
    assert estimate.cycles.compute == 2 * (LAUNCH + 2 * 5) and estimate.measured is None
    assert "assuming that codelets return no further cycles" in estimate.summary()


def test_memory_by_kind_and_over_the_steps(graph):
    kept, small, large = ints(graph, np.zeros(8), 0, "kept"), temporary(graph, 2, 1), temporary(graph, 8, 1, "large")
    copies = [(kept[:2], small), (small, kept[2:4]), (kept, large), (large, kept)]
    profile = gf.estimate(graph, gf.Sequence(*(gf.Copy(*pair) for pair in copies)))
    assert profile.liveness(1)[0].tolist() == [1008, 1008, 1032, 1032]
    assert profile.liveness()[1].tolist() == [3040, 3040, 3064, 3064]
    assert (profile.memory_per_tile.tolist(), profile.peak_step_per_tile.tolist()) == ([1032, 1032, 1000], [0, 2, 0])
    kinds = {kind: held.tolist() for kind, held in profile.memory_by_kind().items() if held.any()}
    assert kinds == {"variable": [32, 0, 0], "temporary": [0, 32, 0], "code and stacks": [1000] * 3}
    assert [(str(a), n, a.live) for a, n in profile.memory_of_tile(1)][1:] == [("temporary 'large'", 32, ((2, 4),))]


def test_each_overlap_hides_its_own_transfers(graph):
    remote = graph.add_remote_buffer("remote", np.int32, 100, 1)
    first, second, third = (gf.Copy(remote[0], ints(graph, np.zeros(100))) for _ in range(3))  # 400 cycles each.
    long = step(graph, work, x=ints(graph, np.zeros(50)), y=ints(graph, [0]))  # 1,150 cycles.
    short = step(graph, bump, x=ints(graph, [0]))  # 170 cycles.
    program = gf.Repeat(3, gf.Sequence(gf.Overlap(first, long), gf.Overlap(second, short), third))
    for profile in gf.estimate(graph, program), ran(graph, program):
        transfers = [(s.hidden_cycles, s.cycles.host) for s in profile.steps if s.kind == "transfer"]
        assert transfers == [(1200, 0), (510, 690), (0, 1200)]


def test_scopes_and_several_programs(graph):
    x = ints(graph, [0, 0])
    with graph.scope("a"), graph.scope("b"):
        inner = gf.Sequence(step(graph, bump, x=x), gf.Copy(x[0], x[1]))
    profile = gf.estimate(graph, {"one": inner, "two": step(graph, bump, name="c", x=x)}, runs={"one": 2, "two": 1})
    assert {name: c.total for name, c in profile.cycles_by_scope().items()} == {"a": 2 * (170 + 101), "c": 170}
    assert list(profile.cycles_by_scope(2)) == ["a/b", "c"]
    assert [(node.name, node.visits) for node in profile.program if node.name] == [("one", (2,)), ("two", (1,))]


def test_a_profile_does_not_change_when_its_engine_runs_on():
    with gf.Engine(*sample(), mode="python") as engine:
        engine.run()
        first = engine.profile()
        engine.run()
    assert first.busy_by_tile()["spend"].sum() == 205 + 105
    assert (first.steps[0].runs, engine.profile().steps[0].runs) == (3, 6)


@pytest.mark.parametrize(
    "ask",
    [
        lambda p: p.cycles_by_tile(99),
        lambda p: p.memory_by_kind("gather"),
        lambda p: p.memory_of_tile(8),
        lambda p: p.memory_of_tile(0.5),
        lambda p: p.liveness(-1),
        lambda p: p.bytes_by_tile(99),
        lambda p: p.exchange_matrix(grain=0),
        lambda p: p.save("profile.csv"),
    ],
)
def test_what_is_not_there_is_a_profile_error(ask):
    with pytest.raises(gf.ProfileError):
        ask(gf.estimate(*sample()))
