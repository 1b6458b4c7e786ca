"""Moving about the page: by its address, the pointer, the wheel and the keyboard."""

from dataclasses import replace

import numpy as np
import pytest
from support.page import (
    TIMELINE,
    VIEWS,
    click,
    expect,
    plot,
    point,
    show,
    shown,
    ticks,
    time_shown,
    two_steps,
    wheel,
    window,
)
from support.profiles import relay

import graphflow as gf
from graphflow.model.tile_values import TileTotals, TileValues
from graphflow.report.page import page as page_of

SLOWEST = 701
#: Whether the keyboard is on something that is out of sight, and if so what.
HIDDEN_FOCUS = """() => {
  const [focused, sheet] = [document.activeElement, document.querySelector(".detail")];
  if (focused === document.body || sheet.contains(focused)) return null;
  return focused.getBoundingClientRect().bottom > sheet.getBoundingClientRect().top + 1 ? focused.outerHTML : null;
}"""


def one_long_bar(steps=1):
    """Of a whole chip, one tile works."""
    graph, program = gf.Graph(gf.Target.mk2()), gf.Sequence()
    x, y = (graph.add_variable(np.float32, 8, name) for name in "xy")
    for variable in (x, y):
        graph.set_tile_mapping(variable, SLOWEST)
    for index in range(steps):
        step = graph.add_compute_set(f"step{index}")
        graph.add_vertices(step, relay, tiles=[SLOWEST], x=x[None], y=y[None], work=5000)
        program.add(gf.Execute(step))
    return gf.estimate(graph, program)


@pytest.mark.slow
def test_the_place_outlasts_a_reload_a_change_of_theme_and_going_back(visit):
    page = visit(gf.estimate(*two_steps()).html())
    show(page, "steps")
    page.get_by_label("Filter").fill("even")
    page.locator("[data-view=steps] td.name").click()
    show(page, "timeline")
    page.get_by_text("Zoom to step").click()
    page.get_by_label("Zoom in: Tiles").click()
    place = [*window(page), *window(page, axis="y")]
    assert place[1] - place[0] < 5000 and place[3] - place[2] == 8

    def check():
        shown(page, "timeline")
        expect(page.locator(".detail h2")).to_have_text("block/even")
        assert [*window(page), *window(page, axis="y")] == pytest.approx(place, abs=0.1)

    page.get_by_text("Light / dark").click()
    check()
    page.wait_for_function("() => location.hash.includes('theme=dark')")
    address = page.url
    page.reload()
    check()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    show(page, "memory")
    page.evaluate("history.back()")
    check()
    page.evaluate("history.back()")
    expect(shown(page, "steps").locator("td.name")).to_have_text(["block/even"])
    page.goto("about:blank")
    page.goto(address)
    check()


def test_a_mangled_address_opens_what_it_can(visit):
    profile = gf.estimate(*two_steps())
    page = visit(profile.html(), "#view=timeline&step=99&tile=-1&time=1e999-x&timeline-tiles=90-5&metric=constructor")
    shown(page, "timeline")
    assert time_shown(page) == profile.cycles.total
    assert window(page, axis="y") == [12, 16]
    expect(show(page, "tiles")).to_contain_text("Compute cycles in the whole run")


@pytest.mark.parametrize("binned", [False, True])
def test_a_click_on_the_longest_bar_picks_its_tile_which_stays_in_view(visit, binned):
    profile = one_long_bar()
    if binned:
        noise = np.random.default_rng(0).integers(0, 1000, 1472) + profile._data.step_tiles[0].compute.dense()
        tiles = replace(profile._data.step_tiles[0], compute=TileTotals(TileValues.of(noise), 1))
        profile = gf.Profile(replace(profile._data, step_tiles=(tiles,)))
    page = visit(page_of(profile, 0) if binned else profile.html(), "#view=timeline&tile=0")
    assert ("are binned" in shown(page, "timeline").inner_text()) == binned
    page.get_by_text("Zoom to step").click()
    # A row of pixels holds five tiles.
    point(page, TIMELINE, 4000, SLOWEST + 4)
    click(page)
    expect(page.get_by_label("Tile", exact=True)).to_have_value(str(SLOWEST))
    page.wait_for_function(f"() => drawn.has('tile {SLOWEST}')")
    for _ in range(6):
        page.get_by_label("Zoom in: Tiles").click()
    low, high = window(page, axis="y")
    assert low < SLOWEST < high == pytest.approx(low + 1472 / 64)


@pytest.mark.slow
def test_the_wheel_scrolls_the_page_and_with_control_zooms_to_a_floor(visit):
    profile = gf.estimate(*two_steps())
    page = visit(profile.html(), "#view=timeline")
    for view, label, y in [("timeline", TIMELINE, 8), ("exchange", "Bytes from each tile", 8)]:
        show(page, view)
        point(page, label, sum(window(page, label)) / 2, y)
        wheel(page, -24)
        floor = window(page, label)
        assert floor[1] - floor[0] == pytest.approx(20 if view == "timeline" else 4)
        assert len(ticks(page, label)) > 1 and len(ticks(page, label, "left")) > 1
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 200)
    page.wait_for_function(f"() => scrollY > {before}")
    assert window(page, label) == floor


def test_the_keyboard_moves_plots_and_names_a_tile(visit):
    profile = gf.estimate(*two_steps())
    page, total = visit(profile.html(), "#view=timeline"), profile.cycles.total
    shown(page, "timeline")
    page.get_by_label("Show all: Tiles").focus()
    for key in ("Tab", "Tab", "+"):
        page.keyboard.press(key)
    expect(plot(page, TIMELINE)).to_be_focused()
    assert window(page) == pytest.approx([total / 4, 3 * total / 4])
    for key in ("ArrowRight", "Shift+ArrowDown", "Shift+ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    assert window(page) == pytest.approx([3 * total / 8, 7 * total / 8])
    assert time_shown(page, "Scopes and steps") == pytest.approx(total / 2)
    page.keyboard.press("0")
    assert time_shown(page) == total

    field = page.get_by_label("Tile", exact=True)
    field.fill("16")
    field.press("Enter")
    assert field.evaluate("(field) => field.validationMessage") == "The tiles are 0 to 15."
    field.fill("9")
    field.press("Enter")
    expect(page.locator(".detail h2")).to_have_text("Tile 9")
    assert window(page, axis="y") == [7.5, 11.5]


@pytest.mark.slow
def test_in_a_narrow_window_the_focus_is_never_under_the_sheet(visit):
    page = visit(one_long_bar(steps=12).html())
    page.set_viewport_size({"width": 900, "height": 700})
    sheet = page.locator(".detail")
    for view in VIEWS:
        page.locator(f"nav [data-key={view}]").press("Enter")
        shown(page, view)
        page.get_by_label("Tile", exact=True).press("Enter")
        expect(sheet).to_be_visible()
        while not page.evaluate("document.activeElement.closest('.detail') !== null"):
            page.keyboard.press("Tab")
            assert page.evaluate(HIDDEN_FOCUS) is None
        page.keyboard.press("Escape")
        expect(sheet).to_be_hidden()
        assert page.evaluate("document.activeElement !== document.body")
    page.get_by_role("button", name="Detail", exact=True).press("Enter")
    page.keyboard.press("Enter")
    sheet.get_by_text("Timeline").press("Enter")
    expect(sheet).to_be_hidden()
    expect(page.locator("nav [data-key=timeline]")).to_be_focused()
