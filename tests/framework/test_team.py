"""Every chunk runs exactly once, however the threads meet."""

from pathlib import Path

import numpy as np
import pytest

import graphflow as gf
from graphflow.runtime import cores, phases, team


@gf.codelet(cycles=1)
def count(x: gf.InOut[np.int32]) -> None:
    x[0] += 1


def counted(sizes, rounds, threads):
    graph, program, counters = gf.Graph(gf.Target.mk2(tiles_per_chip=64)), gf.Sequence(), []
    for size in sizes:
        counters.append(x := graph.add_variable(np.int32, (size, 1)))
        graph.set_tile_mapping(x, (tiles := np.arange(size) * 64 // size)[:, None])
        graph.add_vertices(step := graph.add_compute_set(), count, tiles=tiles, x=x)
        program.add(gf.Execute(step))
    with gf.Engine(graph, gf.Repeat(rounds, program), threads=threads) as engine:
        engine.run()
        return {int(value) for x in counters for value in np.unique(engine.read(x))}


@pytest.fixture(autouse=True)
def every_phase_is_shared(monkeypatch):
    monkeypatch.setattr(team, "worth_sharing", lambda threads: 0)


@pytest.mark.parametrize("threads", [2, 7, 33])
def test_phases_with_more_and_fewer_chunks_than_threads(threads):
    assert counted([3, 500, 2, 40], 2000, threads) == {2000}


def test_a_queue_of_more_chunks_than_it_can_count(monkeypatch):
    monkeypatch.setattr(phases, "CHUNKS_PER_THREAD", 1 << 20)
    assert counted([140_001], 3, 2) == {3}


def test_the_epoch_wraps_round(monkeypatch):
    begin = team.Team.begin

    def late(self):
        begin(self)
        # As if the first epoch had emptied every queue long ago, and none had been used since.
        self.words[team._MEMBERS + team.QUEUE :: team._MEMBER_WORDS] = 1 << 32 | 1
        self.words[team.LAST_EPOCH] = team._EPOCHS - 1

    monkeypatch.setattr(team.Team, "begin", late)
    assert counted([500], 10, 3) == {10}


@pytest.mark.parametrize(("text", "count"), [("150000 100000\n", 2), ("max 100000\n", 8), ("9000000 100000", 8)])
def test_a_containers_quota_limits_the_cores(text, count, tmp_path, monkeypatch):
    (tmp_path / "fs/cgroup").mkdir(parents=True)
    (tmp_path / "fs/cgroup/cpu.max").write_text(text)
    monkeypatch.setattr(cores, "_SYSTEM", tmp_path)
    monkeypatch.setattr(cores, "usable_cores", lambda: frozenset(range(8)))
    assert cores.core_count() == count


def test_pages_are_interleaved():
    maps, buffer = Path("/proc/self/numa_maps"), np.ones(1 << 23)
    # Containers often forbid memory policies.
    if not cores.memory_nodes() or not maps.exists() or "Seccomp:\t0" not in Path("/proc/self/status").read_text():
        pytest.skip("this system has no memory policies")
    before = maps.read_text().count("interleave")
    cores.interleave([buffer], cores.memory_nodes())
    assert maps.read_text().count("interleave") > before
    assert (buffer == 1).all()
