"""Targets as files, and as people type them."""

import pytest

import graphflow as gf

TEXT = """# A faster Wormhole
preset = "wormhole"
chips = 2

[core]
clock_hz = "1.5 GHz"
bytes_per_tile = "2 MiB"
op_cycles = { sin = 9 }

[noc]
tile_rows = [1, 2, 3]

[off_chip]
dram_bytes_per_second = "256 Gbit/s"
host_link_latency_seconds = "2 us"
"""


def loaded(folder, data):
    (path := folder / "mine.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return gf.Target.load(path)


@pytest.mark.parametrize(
    "target",
    [
        *map(gf.Target.load, ["mk1", "mk2", "bow", "Wormhole", "blackhole"]),
        gf.Target.wormhole(name='a "b"\n', clock_hz=2, tile_columns=[0, 9], tiles_per_chip=5, op_cycles={"sin": 3}),
        gf.Target.mk2(network="mesh", tiles_per_chip=30, dram_channels=3, host_link_latency_seconds=1),
    ],
)
def test_a_target_comes_back_from_its_file_and_its_repr(tmp_path, target):
    target.save(tmp_path / "saved.toml")
    assert gf.Target.load(tmp_path / "saved.toml") == target == eval(repr(target), {"Target": gf.Target})


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r"),
        TEXT.upper().replace("GBIT/S", "Gbit/s"),
    ],
)
def test_a_file_starts_from_a_preset(tmp_path, data):
    changes = {
        "clock_hz": 1.5e9,
        "bytes_per_tile": 2 << 20,
        "dram_bytes_per_second": 32e9,
        "host_link_latency_seconds": 2e-6,
    }
    expected = gf.Target.wormhole(name="mine", chips=2, tile_rows=(1, 2, 3), op_cycles={"sin": 9}, **changes)
    assert loaded(tmp_path, data) == expected
    assert expected.tiles_per_chip == 24 and expected.op_cycles.exp == gf.Target.wormhole().op_cycles.exp


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clock_ghz = 1.5", "no field 'clock_ghz'. Did you mean clock_hz"),
        ("[cores]\nworkers = 2", "no table 'cores'. Did you mean core"),
        ('preset = "wormhol"', "Did you mean wormhole"),
        ('clock_hz = "1.5 GB"', "clock_hz cannot be in 'GB'"),
        ('dram_bytes_per_second = "24 Gb/s"', "cannot be in 'Gb/s'"),
        ("clock_hz = 1.5", "clock_hz would be 1.5 Hz.*1.5 GHz"),
        ("clock_hz = 1.5 GHz", "not valid TOML.*line 1"),
        ('bytes_per_tile = "1.5 B"', "bytes_per_tile must be a positive integer"),
        ('preset = "wormhole"\ntiles_per_chip = 65', "tiles_per_chip is 65.*8 × 8"),
        ('preset = "wormhole"\ntile_columns = [1, 10]', "tile_columns must rise, and be below 10"),
        ('preset = "wormhole"\ndram_channels = 13', "dram_routers has only 12"),
        ('preset = "blackhole"\ndram_channels = 1\ndram_routers = [[17, 0]]', r"dram_routers has \(17, 0\)"),
        ('network = "mesh"\nrouter_columns = 100_000\nrouter_rows = 100_000', "routers in all"),
        ('network = "ring"', "network must be one of"),
        ("networks = 3", "networks must be at most 2"),
        ("dram_efficiency = " + "9" * 400, "dram_efficiency must be a positive number"),
        ("host_link_latency_seconds = " + "9" * 400, "host_link_latency_seconds must be a non-negative number"),
        ("clock_hz = 1e300", "clock_hz must be at most"),
        ("link_bytes_per_cycle = 1e-300", "link_bytes_per_cycle must be at least"),
        ("multicast = 1", "true or false"),
        ("workers = 2\n[core]\nWorkers = 3", "workers twice"),
        ("version = 2", "reads version 1"),
        ("# nothing", "empty"),
        ("x = " + "[" * 5000, "nested"),
        ("workers = 2".encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(gf.GraphError, match=f"mine.toml.*{message}"):
        loaded(tmp_path, text)


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(gf.GraphError, match=r"mk3 cannot be read.*wormhole"):
        gf.Target.load("mk3")
