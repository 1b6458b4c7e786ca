"""The timeline, and the trace that is made of it."""

import numpy as np
import pytest
from support.profiles import check_sums, check_timeline, checked_trace, ran, sample, spend, work
from support.small import bump, ints, step

import graphflow as gf


@pytest.fixture
def graph():
    link = {"host_link_latency_seconds": 0, "host_link_bytes_per_second": 1e9}
    return gf.Graph(gf.Target.mk2(tiles_per_chip=2, clock_hz=1e9, **link))


def steps(graph, names):
    return [step(graph, bump, name=name, x=ints(graph, [0])) for name in names]


def course(profile, **options):
    return [(profile.steps[span.step].name, pytest.approx(span.runs)) for span in check_timeline(profile, **options)]


def singly(names):
    return [(name, 1) for name in names]


def test_short_loops_are_unrolled_in_order(graph):
    a, b, c = steps(graph, "abc")
    program = gf.Sequence(gf.Repeat(2, gf.Sequence(a, gf.Repeat(3, b))), gf.Repeat(0, c), a)
    assert course(ran(graph, program, times=2)) == singly("abbbabbba" * 2)


def test_the_rest_of_a_long_loop_is_folded(graph):
    profile = gf.estimate(graph, gf.Repeat(10**12, gf.Sequence(*steps(graph, "ab"))))
    assert course(profile, limit=12) == [*singly("ab" * 5), ("a", 10**12 - 5), ("b", 10**12 - 5)]
    assert course(profile, limit=1) == [("a", 10**12), ("b", 10**12)]
    assert len(course(profile)) == 2002


def test_a_while_loop_ends_with_its_test(graph):
    left = ints(graph, [2])
    profile = ran(graph, gf.RepeatWhileTrue(left, step(graph, spend, name="body", left=left)))
    assert course(profile) == singly(["RepeatWhileTrue", "body"] * 2 + ["RepeatWhileTrue"])


def test_a_branch_shows_its_cases_in_proportion(graph):
    left, (b,) = ints(graph, [1]), steps(graph, "b")
    profile = ran(graph, gf.Repeat(4, gf.If(left, step(graph, spend, name="a", left=left), b)))
    assert sorted(course(profile)[:3]) == [("If", 1), ("a", 0.25), ("b", 0.75)]


def test_hidden_transfers_lie_under_the_compute_and_take_turns(graph, tmp_path):
    remote, store = (graph.add_remote_buffer(name, np.int32, 100, 1) for name in ("remote", "store"))
    loads = [gf.Copy(remote[0], ints(graph, np.zeros(100))) for _ in range(2)]
    long = step(graph, work, name="long", x=ints(graph, np.zeros(50)), y=ints(graph, [0]))
    profile = gf.estimate(graph, gf.Overlap(gf.Sequence(*loads), gf.Copy(ints(graph, np.zeros(100)), store[0]), long))
    end = profile.cycles.total
    assert [(span.start, span.duration) for span in check_timeline(profile)] == [(0, end), *[(end - 400, 400)] * 3]
    tracks = checked_trace(profile, tmp_path / "trace.json")
    assert tracks["steps"] == [("long", 0, end)]
    assert [part[1:] for part in tracks["from the host"]] == [(end - 800, end - 400), (end - 400, end)]
    assert [part[1:] for part in tracks["to the host"]] == [(end - 400, end)]


def test_the_phases_of_a_trace_add_up_to_the_profile(tmp_path):
    profile = ran(*sample())
    phases = checked_trace(profile, tmp_path / "trace.json")["phases"]
    for phase in "sync", "exchange", "copy", "compute":
        lengths = [end - start for name, start, end in phases if name == phase]
        expected = getattr(profile.cycles, phase) / profile.target.clock_hz * 1e9
        assert sum(lengths) == pytest.approx(expected, abs=len(lengths)) and expected


@pytest.mark.parametrize(
    ("depth", "wrap"), [(150, lambda p: gf.Sequence(p, p)), (2000, gf.Sequence), (2000, lambda p: gf.Repeat(1, p))]
)
def test_shared_and_very_deep_programs(graph, depth, wrap, tmp_path):
    (program,) = steps(graph, "a")
    for _ in range(depth):
        program = wrap(program)
    gf.estimate(graph, program).save(tmp_path / "deep.json")
    profile = gf.Profile.load(tmp_path / "deep.json")
    assert course(profile) == [("a", 2.0**150 if depth == 150 else 1)]
    assert np.sum(profile.cycles_by_tile(), axis=0) == pytest.approx(float(profile.cycles.total))


def test_a_run_that_was_cut_short(graph, tmp_path):
    count, (a, b) = ints(graph, [-2]), steps(graph, "ab")
    body = gf.Sequence(a, gf.If(count, step(graph, bump, name="up", x=count), gf.Abort("stop")), b)
    with gf.Engine(graph, gf.Repeat(100, body), "python") as engine, pytest.raises(gf.Aborted):
        engine.run()
    engine.profile().save(tmp_path / "short.json")
    profile = gf.Profile.load(tmp_path / "short.json")
    assert {s.name: s.runs for s in profile.steps if s.kind == "compute"} == {"a": 3, "up": 2, "b": 2}
    assert [name for name, _ in course(profile)].count("a") == 3
    check_sums(profile)


def test_a_program_with_no_steps(graph, tmp_path):
    gf.estimate(graph, gf.Sequence()).save(tmp_path / "empty.json")
    profile = gf.Profile.load(tmp_path / "empty.json")
    assert course(profile) == [] and not any(checked_trace(profile, tmp_path / "trace.json").values())
    assert "No findings." in profile.report() and "same" in profile.compare(profile)
    check_sums(profile)
