"""The page in headless Chromium. Every test also fails on a console message or a network request."""

import os
import shutil

import numpy as np
import pytest
from support.profiles import relay

import graphflow as gf

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

VIEWS = ["overview", "timeline", "steps", "tiles", "memory", "exchange", "program"]
MARKUP = "</script><b><img src=x onerror=alert(1)>[red]$$x$$"
RECORD_CANVAS_TEXT = """
window.drawn = new Set();
const fillText = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  drawn.add(text);
  fillText.call(this, text, ...rest);
};
"""


def two_steps(target=None, rounds=3, width=8, name=str):
    """In 'block/even' all tiles work alike. In 'block/lopsided' the last works longest, and each reads its mirror."""
    graph = gf.Graph(target or gf.Target.mk2(tiles_per_chip=16))
    tiles = np.arange(graph.target.num_tiles)
    with graph.scope(name("block")):
        x, y = (graph.add_variable(np.float32, (len(tiles), width), name(letter)) for letter in "xy")
        even, lopsided = graph.add_compute_set(name("even")), graph.add_compute_set(name("lopsided"))
    for variable in (x, y):
        graph.set_tile_mapping(variable, tiles[:, None])
    graph.add_vertices(even, relay, tiles=tiles, x=x, y=y, work=100)
    graph.add_vertices(lopsided, relay, tiles=tiles, x=y[::-1], y=x, work=np.where(tiles == tiles[-1], 5000, 100))
    return graph, gf.Repeat(rounds, gf.Sequence(gf.Execute(even), gf.Execute(lopsided)))


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    path = os.environ.get("GRAPHFLOW_CHROMIUM") or next(filter(None, found), None)
    if not path:
        pytest.skip("Chromium is neither on PATH nor named by GRAPHFLOW_CHROMIUM")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    page.add_init_script(RECORD_CANVAS_TEXT)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.endswith("page.html") or faults.append(request.url))

    def visit(html):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield visit
    page.close()
    assert faults == []


def show(page, view):
    page.locator(f"nav [data-key={view}]").click()
    page.locator(f"main[aria-busy=false] [data-view={view}]").wait_for()


def point(page, label, x, y):
    """Moves the pointer to these coordinates of a plot."""
    chart = page.get_by_role("img", name=label)
    code = """(chart, [x, y]) => {
      const { frame } = [...Bokeh.index].find((view) => chart.contains(view.el));
      return { x: frame.x_scale.compute(x), y: frame.y_scale.compute(y) };
    }"""
    chart.hover(position=chart.evaluate(code, [x, y]))


def click(page):
    page.mouse.down()
    page.mouse.up()


def time_shown(page, label="What each tile does"):
    code = """async (chart) => {
      await new Promise(requestAnimationFrame);
      const { start, end } = [...Bokeh.index].find((view) => chart.contains(view.el)).model.x_range;
      return end - start;
    }"""
    return page.get_by_role("img", name=label).evaluate(code)


def test_a_reader_follows_a_finding_through_the_views(visit):
    profile = gf.estimate(*two_steps())
    page, total = visit(profile.html()), profile.cycles.total
    detail, tooltip = page.locator(".detail"), page.locator(".tooltip")
    expect(page.locator(".answer")).to_contain_text(f"{total:,} cycles")
    expect(page.locator(".answer")).to_contain_text("Fits")
    expect(page.get_by_role("heading", name="Estimated without running")).to_be_visible()

    page.locator(".finding", has_text="Unbalanced tiles").get_by_text("Show in Tiles").click()
    page.locator("main[aria-busy=false] [data-view=tiles]").wait_for()
    for text in ["block/lopsided", "test_page_browser.py:", "graph.add_", "relay.x", "512 B exchanged", "tile 15"]:
        expect(detail).to_contain_text(text)
    point(page, "Heat map", 7.5, 1.5)
    expect(tooltip).to_have_text(f"Tile 15{profile.cycles_by_tile(1).compute[15] // 3:,} cycles")
    point(page, "Heat map", 2.5, 0.5)
    click(page)
    expect(detail.locator("h2")).to_have_text("Tile 2")

    show(page, "exchange")
    point(page, "Bytes from each tile", 12.5, 3.5)
    expect(tooltip).to_have_text("32 Bfrom tile 3to tile 12")

    show(page, "memory")
    sizes = page.locator("[data-view=memory] td.number").all_inner_texts()
    assert sizes == [f"{size:,}" for _, size in profile.memory_of_tile(2, 1)]

    show(page, "timeline")
    point(page, "What each tile does", 150, 4.5)
    click(page)
    expect(detail.locator("h2")).to_have_text("block/even")
    assert time_shown(page) == total
    page.mouse.wheel(0, -150)
    assert time_shown(page) == time_shown(page, "Scopes and steps") < 0.9 * total
    page.get_by_label("Show all: Time").click()
    page.get_by_label("Zoom in: Time").click()
    assert time_shown(page) == pytest.approx(total / 2)

    show(page, "steps")
    names = page.locator("[data-view=steps] td.name")
    expect(names).to_have_text(["block/lopsided", "block/even"])
    page.locator("[data-view=steps] th [data-key=Cycles]").press("Enter")
    expect(names).to_have_text(["block/even", "block/lopsided"])
    page.keyboard.press("Enter")
    expect(names).to_have_text(["block/lopsided", "block/even"])
    page.get_by_label("Filter").fill("EVEN")
    expect(names).to_have_text(["block/even"])

    detail.get_by_text("Program").click()
    expect(page.locator(".tree [aria-current=true]")).to_contain_text("even")
    expect(page.locator(".tree")).to_contain_text("Repeat× 3")
    page.get_by_role("group", name="Dataflow around").locator("[data-key='block/lopsided']").first.click()
    expect(detail.locator("h2")).to_have_text("block/lopsided")


def test_names_stay_text_in_every_view(visit):
    graph, program = two_steps(gf.Target.mk2(name=MARKUP, tiles_per_chip=16), 1, name=lambda name: name + MARKUP)
    scope = {"gf": gf, "program": program}
    exec(compile("program = gf.Repeat(1, program)", "<b><img src=x onerror=alert(2)>[red].py", "exec"), scope)
    page = visit(gf.estimate(graph, {MARKUP: scope["program"]}).html())
    assert page.title().endswith(MARKUP)
    for view in VIEWS:
        show(page, view)
        expect(page.locator(".detail h2")).to_contain_text(f"lopsided{MARKUP}")
        if view == "timeline":
            point(page, "What each tile does", 3000, 4.5)
            expect(page.locator(".tooltip")).to_contain_text(MARKUP)
    expect(page.locator(".tree")).to_contain_text(MARKUP)
    expect(page.locator(".tree")).to_contain_text("<b><img src=x onerror=alert(2)>[red].py:1")
    assert any(MARKUP.removeprefix("</") in text for text in page.evaluate("[...drawn]"))
    assert page.locator("b, img").count() == 0


def test_a_program_that_does_not_fit_on_one_tile_and_repeats_for_years(visit):
    with pytest.raises(gf.TileMemoryError) as error:
        gf.estimate(*two_steps(gf.Target.mk2(tiles_per_chip=1), rounds=10**17, width=100_000))
    page = visit(error.value.profile.html())
    page.set_viewport_size({"width": 800, "height": 700})
    expect(page.locator(".answer")).to_contain_text("Does not fit")
    expect(page.locator(".finding").first).to_contain_text("Out of memory")
    for view in VIEWS:
        show(page, view)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not page.evaluate("/NaN|undefined|Infinity/.test(document.getElementById('page').innerText)")
    assert "limit 624 KiB" in page.evaluate("[...drawn]")


def test_a_notebook_shows_two_profiles_at_once(visit):
    with gf.Engine(*two_steps(), mode="python") as engine:
        engine.run()
        run = engine.profile()
    page = visit(run._repr_html_() + gf.estimate(gf.Graph(), gf.Sequence())._repr_html_())
    first, second = (page.frame_locator("iframe").nth(place) for place in range(2))
    expect(first.get_by_role("heading", name="Measured on the host")).to_be_visible()
    show(first, "tiles")
    first.get_by_text("Light / dark").click()
    expect(first.locator("html[data-theme=dark] main[aria-busy=false] .chart")).to_have_count(2)
    expect(second.locator("html[data-theme=light] .answer")).to_contain_text("Nothing ran")
