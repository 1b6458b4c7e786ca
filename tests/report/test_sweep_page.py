import numpy as np
from support.page import ask, expect, point, ticks

import graphflow as gf

NAME = "</script><img src=x onerror=alert(1)>$$x$$"


def mirror(graph):
    x, y = (graph.add_variable(np.float32, (graph.target.num_tiles, 1000), name) for name in "xy")
    for variable in x, y:
        graph.set_tile_mapping(variable, np.arange(len(x))[:, None])
    return gf.Copy(x[::-1], y)


def test_the_page_plots_the_rows_and_keeps_names_as_text(visit):
    vary = {"name": [NAME, "b"], "clock_hz": ["1GHz", "2GHz", "3GHz"], "bytes_per_tile": ["8KiB", "1MiB"]}
    rows = gf.sweep(mirror, vary, target=gf.Target.mk2(tiles_per_chip=4))
    page = visit(rows.html(NAME))

    def drawn():
        page.locator("[aria-busy=false] .chart").wait_for()

    drawn()
    expect(page.locator("tbody tr")).to_have_count(12)
    expect(page.locator("tbody tr").first).to_contain_text(NAME)
    expect(page.locator(".answer")).to_contain_text("6 of 12")
    page.get_by_label("Lines").select_option(label="bytes_per_tile")
    drawn()
    label = "Modelled time against clock_hz"
    assert ticks(page, label) == {"1GHz": 1e9, "2GHz": 2e9, "3GHz": 3e9}
    heights = ask(page, label, "view.model.renderers.map((each) => [...(each.data_source.data.y ?? [])])")
    assert [row["seconds"] for row in rows[1:6:2]] in heights
    point(page, label, 2e9, rows[3]["seconds"])
    expect(page.locator(".tooltip")).to_contain_text(f"name={NAME} clock_hz=2GHz bytes_per_tile=1MiB")

    page.get_by_label("Across").select_option(label="name")
    drawn()
    page.get_by_role("button", name="Log").click()
    drawn()
    assert NAME.startswith(next(iter(ticks(page, "Modelled time against name")))[:-1])
    assert page.locator("img").count() == 0


def test_the_page_shows_dram_apart_from_the_host_link(visit):
    def fetch(graph):
        graph.map_linearly(x := graph.add_variable(np.float32, 4096, "x"))
        return gf.Copy(graph.add_remote_buffer("stored", np.float32, 4096, 1)[0], x)

    page = visit(gf.sweep(fetch, {"target": ["mk2", "wormhole"]}, fixed={"tiles_per_chip": 4}).html())
    for row, phase in enumerate(["host", "DRAM"]):
        expect(page.locator("tbody tr").nth(row).locator(f".bar i[title^={phase}]")).to_have_count(1)
