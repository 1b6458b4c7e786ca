"""For each finding, a program with the fault and the same program repaired."""

import numpy as np
import pytest
from support.profiles import guessed, ran, spend, work
from support.small import bump, ints, step

import graphflow as gf

TILES = np.arange(16)
EACH_WORKER = np.repeat(TILES, 6)


def machine(**options):
    return gf.Graph(gf.Target.mk2(**{"tiles_per_chip": 16} | options))


def rows(graph, tiles, length, name):
    tensor = graph.add_variable(np.int32, (len(tiles), length), name)  # variable
    graph.set_tile_mapping(tensor, np.asarray(tiles)[:, None])
    return tensor


def sums(graph, tiles, x, codelet=work, y_tiles=None, length=1):
    y = rows(graph, tiles if y_tiles is None else y_tiles, length, "y")
    compute_set = graph.add_compute_set("sums")  # compute set
    graph.add_vertices(compute_set, codelet, tiles, x=x, y=y)  # field
    return gf.Execute(compute_set)


@gf.codelet(cycles=lambda x: x.size // 2)
def light(x: gf.Input[np.int32], y: gf.Output[np.int32]):
    y[:] = x.sum()


def unbalanced(fault):
    graph, tiles = machine(), np.concatenate([EACH_WORKER] * 2 + [np.full(96, 5) if fault else EACH_WORKER])
    return graph, sums(graph, tiles, rows(graph, tiles, 100, "x"))


def unused(fault):
    graph, tiles = machine(), EACH_WORKER % (2 if fault else 16)
    return graph, sums(graph, tiles, rows(graph, tiles, 100, "x"))


def idle(fault):
    graph, tiles = machine(), TILES if fault else EACH_WORKER
    return graph, sums(graph, tiles, rows(graph, tiles, 9600 // len(tiles), "x"))


def rearranged(fault):
    graph = machine()
    x = rows(graph, TILES, 6000, "x")
    x = x.reshape(16, 1000, 6).transpose(0, 2, 1) if fault else x
    return graph, sums(graph, EACH_WORKER, x.reshape(96, 1000), light)


def piled_input(fault):
    graph = machine()
    return graph, sums(graph, EACH_WORKER, rows(graph, EACH_WORKER * 0 + 5 if fault else EACH_WORKER, 500, "x"), light)


def piled_output(fault):
    graph = machine()
    x = rows(graph, EACH_WORKER, 500, "x")
    return graph, sums(graph, EACH_WORKER, x, light, EACH_WORKER * 0 + 5 if fault else None, 500)


def gathered(fault):
    graph = machine()
    return graph, gf.Copy(rows(graph, TILES, 500, "x"), rows(graph, TILES * 0 + 5 if fault else TILES ^ 1, 500, "y"))


def tiny(fault):
    graph = machine()
    x = ints(graph, [0])
    return graph, gf.Repeat(100, step(graph, bump, x=x)) if fault else step(graph, bump, x=x, by=100)


def crossing(fault):
    graph = machine(chips=2, tiles_per_chip=8)
    return graph, sums(graph, EACH_WORKER, rows(graph, EACH_WORKER ^ (8 if fault else 4), 100, "x"), light)


def full(fault, size=15_000):
    graph = machine(bytes_per_tile=70_000)
    rows(graph, TILES * 0 + 5 if fault else TILES, size // 16, "x")
    return graph, gf.Sequence()


def no_estimate(fault):
    graph = machine()
    x = ints(graph, [0])
    unread = gf.codelet(guessed.__wrapped__, analyse=False)
    return graph, step(graph, unread, x=x, space=1) if fault else step(graph, bump, x=x)


def waiting(fault, length=400):
    graph = machine()
    fetch = gf.Copy(graph.add_input_stream("feed", np.int32, 16), ints(graph, TILES, TILES))  # transfer
    compute = sums(graph, EACH_WORKER, rows(graph, EACH_WORKER, length, "x"))
    return graph, gf.Repeat(10, (gf.Sequence if fault else gf.Overlap)(fetch, compute))


@pytest.mark.parametrize(
    ("build", "kind", "line", "tile", "words"),
    [
        (unbalanced, "unbalanced tiles", "# compute set", 5, "tile 5 computes for 108,000 cycles"),
        (unused, "unused tiles", "# compute set", 0, "only 2 of 16 tiles"),
        (idle, "idle workers", "# compute set", 0, "uses 1 of its 6 workers"),
        (rearranged, "hidden rearrangement", "# field", 0, "'x' in place: the tiles copy 384,000 bytes"),
        (piled_input, "exchange hot spot", "# field", 5, "much of 'x'. Map the data"),
        (piled_output, "exchange hot spot", "# field", 5, "much of 'y'. Map the data"),
        (gathered, "exchange hot spot", "gf.Copy(", 5, "Spread the destination"),
        (tiny, "many tiny supersteps", "add_compute_set", None, "100 supersteps"),
        (crossing, "traffic across chips", "# compute set", None, "38,400 bytes pass between chips"),
        (full, "tile near its limit", "# variable", 5, "Spread 'x' over more tiles"),
        (no_estimate, "no estimate", "guessed", None, "'guessed' has no cycles="),
        (waiting, "waiting for the host", "# transfer", None, "gf.Overlap"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_fault_is_found_and_its_repair_is_clean(build, kind, line, tile, words):
    before, after = gf.estimate(*build(True)), gf.estimate(*build(False))
    (finding,) = before.findings
    assert (finding.kind, finding.tile) == (kind, tile)
    assert words in f"{finding.message} {finding.remedy}"
    assert line in before.source_text(finding.source) or "@gf.codelet" in before.source_text(finding.source)
    assert finding.message in before.report() and f"Findings gone: {kind}" in before.compare(after)
    assert after.findings == ()
    if kind != "no estimate":
        # What it says is at stake is about what the repair saves.
        saved = before.cycles.total - after.cycles.total, before.memory_per_tile.max() - after.memory_per_tile.max()
        assert 0.5 <= (finding.cycles / saved[0] if finding.cycles else finding.bytes / saved[1]) <= 1.1


def test_a_program_that_does_not_fit_hears_that_first():
    graph, _ = full(True, 20_000)
    with pytest.raises(gf.TileMemoryError) as caught:
        gf.estimate(graph, sums(graph, TILES, rows(graph, TILES, 600, "z")))
    profile = caught.value.profile
    assert [finding.kind for finding in profile.findings] == ["out of memory", "idle workers"]
    assert not profile.fits and "it does not fit" in profile.summary()


def test_spreading_is_not_advised_when_every_tile_is_full():
    (finding,) = gf.estimate(*full(False, 16 * 15_000)).findings
    assert "15 more are like it" in finding.message and "add a chip" in finding.remedy


def test_an_overlap_is_not_advised_when_there_is_one_already():
    (finding,) = gf.estimate(*waiting(False, length=20)).findings
    assert finding.kind == "waiting for the host" and "too little compute" in finding.remedy


def test_transfers_that_python_unrolled_count_as_repeated():
    graph = machine()
    feed, x, y = graph.add_input_stream("feed", np.int32, 1), ints(graph, [0], name="x"), ints(graph, [0], name="y")
    assert gf.estimate(graph, gf.Sequence(gf.Copy(feed, x), gf.Copy(feed, y))).findings == ()
    profile = gf.estimate(graph, gf.Sequence(*(gf.Copy(feed, x) for _ in range(20))))
    assert [finding.kind for finding in profile.findings] == ["waiting for the host"]
    assert "-> x (20 steps)" in profile.summary() and "cheaper" not in profile.summary()


def test_work_that_moves_from_tile_to_tile():
    graph = machine(tiles_per_chip=4, workers=1)
    left, compute_set = ints(graph, [[50], [0], [0], [0]], np.arange(4)[:, None]), graph.add_compute_set()
    graph.add_vertices(compute_set, spend, np.arange(4), left=left)
    profile = ran(graph, gf.Repeat(4, gf.Sequence(gf.Execute(compute_set), gf.Copy(left[[1, 2, 3, 0]], left))))
    (finding,) = profile.findings
    assert "the busiest tile computes" in finding.message and "Interleave" in finding.remedy


def test_one_line_is_reported_once_and_findings_are_ranked():
    graph = machine()
    idlers = [sums(graph, TILES, rows(graph, TILES, length, "x")) for length in (100, 300, 200)]
    first, second = gf.estimate(
        graph, gf.Sequence(*idlers, gf.Repeat(60, step(graph, bump, x=ints(graph, [0]))))
    ).findings
    assert (first.kind, first.steps, first.cycles) == ("idle workers", (1, 2, 0), 5 * 6000)
    assert "2 more steps" in first.message and second.kind == "many tiny supersteps" and second.cycles < first.cycles


def test_a_module_of_helpers_passes_the_blame():
    helpers = {"__graphflow_helpers__": True}
    exec("def make(graph): return graph.add_compute_set()", helpers)
    graph = machine()
    profile = gf.estimate(graph, gf.Execute(helpers["make"](graph)))
    assert 'helpers["make"]' in profile.source_text(profile.steps[0].source)


def test_a_wait_for_the_host_has_advice_that_needs_no_overlap():
    (finding,) = gf.estimate(*waiting(True)).findings
    first, _, by_hand = finding.remedy.partition("built by hand")
    assert "more chips" in first and "Overlap" not in first and "gf.Overlap" in by_hand


@pytest.mark.parametrize(("cycles", "words"), [(1001, "under 1%"), (1070, "up to 7%"), (1998, "up to 100%")])
def test_the_caveat_for_slack_reads_well_at_any_size(cycles, words):
    graph, program = waiting(True)
    graph.record_slack("sorting", cycles, 1000)
    assert f"took slack: {words} more cycles" in gf.estimate(graph, program).caveats[-1]
