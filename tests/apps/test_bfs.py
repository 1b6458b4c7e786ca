import networkx as nx
import numpy as np
import pytest
from support.command import invoke
from support.graph_cases import cramped, matrix_of, on, random_matrix, star

from graphflow.apps import breadth_first_search
from graphflow.apps.cli import main
from graphflow.apps.files import InputError, read_matrix


def check(matrix, source=0, **options):
    graph = nx.empty_graph(matrix.shape[0], nx.DiGraph)
    entries = matrix.tocoo()
    graph.add_edges_from(zip(entries.row.tolist(), entries.col.tolist(), strict=True))
    result = breadth_first_search(matrix, source, **options)
    assert result.by_node() == dict.fromkeys(graph, -1) | nx.single_source_shortest_path_length(graph, source)
    return result


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_match_networkx(seed):
    matrix = random_matrix(seed)
    settings = [on(1), on(3), cramped(400, 3000), None][seed % 4]
    check(matrix, seed % matrix.shape[0], settings=settings, reducer="tuned" if seed % 5 else "plain")


@pytest.mark.parametrize("reducer", ["tuned", "plain"])
def test_checked_mode_finds_nothing_and_costs_the_same(reducer):
    matrix = random_matrix(1, 200) + star(200, 70)
    fast, checked = (check(matrix, 199, reducer=reducer, settings=cramped(9, 5000, m)) for m in ("fast", "checked"))
    assert checked.profile.cycles == fast.profile.cycles
    assert fast.profile.exchanged_bytes


def test_python_mode():
    check(star(70, 63), 69, settings=on(2, "python"))


@pytest.mark.parametrize("source", [0, 5000])
def test_a_hub_may_be_larger_than_a_tile(source):
    check(star(20_000, 5000), source, settings=cramped(1000, 8000))


def test_graphs_with_no_edges():
    assert check(matrix_of(1, [], [])).distances.tolist() == [0]
    assert check(matrix_of(1, [0], [0])).depth == 0
    assert check(matrix_of(5000, [], []), 4999, settings=cramped(50, 3000)).reached == 1


def test_a_stored_zero_is_an_edge_and_a_dense_zero_is_not():
    matrix = matrix_of(3, [0, 1], [1, 2], [1.0, 0.0])
    assert breadth_first_search(matrix).distances.tolist() == [0, 1, 2]
    assert breadth_first_search(matrix.toarray()).distances.tolist() == [0, 1, -1]


def test_cycles_depend_on_what_the_search_finds():
    # Both searches take one level, so only the work that the codelets return can differ.
    matrix = matrix_of(1000, [0, *[1] * 998], [2, *range(2, 1000)])
    few, many = (check(matrix, source).profile.cycles for source in (0, 1))
    assert few.sync == many.sync
    assert few.compute < many.compute


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_graphs_keep_their_labels(kind):
    graph = kind([("z", (1, 2)), ((1, 2), 0), ((1, 2), 0), ("back", "z")])
    graph.add_node("alone")
    graph.add_edge(0, 0, weight="ignored")
    expected = {"z": 0, (1, 2): 1, 0: 2, "back": -1 if graph.is_directed() else 1, "alone": -1}
    assert breadth_first_search(graph, "z").by_node() == expected
    assert breadth_first_search(graph).by_node()[0] == 0


@pytest.mark.parametrize(
    ("graph", "source", "message"),
    [
        (np.ones((2, 3)), 0, "2 × 3"),
        (np.ones(3), 0, "is 1-D"),
        ("roads.mtx", 0, "this str"),
        (np.eye(3), 3, "0 to 2"),
        (np.eye(3), -1, "0 to 2"),
        (np.eye(3), 1.5, "0 to 2"),
        (np.eye(0), 0, "no nodes"),
        (nx.Graph(), 0, "no nodes"),
        (nx.path_graph("ab"), 0, "such as 'a'"),
    ],
)
def test_refusals(graph, source, message):
    with pytest.raises(InputError, match=message):
        breadth_first_search(graph, source)


def test_the_command_follows_edges_from_row_to_column(tmp_path, monkeypatch, capsys):
    path, output = tmp_path / "directed.mtx", tmp_path / "distances.txt"
    path.write_text("%%MatrixMarket matrix coordinate pattern general\n4 4 3\n4 1\n2 3\n1 2\n")
    report = invoke(main, ["bfs", path, "--json", "--output", output], monkeypatch, capsys).json
    assert report["result"] == {"reached": 3, "depth": 2}
    assert {"matrix", "seconds", "model"} <= report.keys()
    assert output.read_text().split() == ["0", "1", "2", "-1"]
    summary = invoke(main, ["bfs", path, "--source", 3, "--tiles", 1], monkeypatch, capsys).out
    assert "reaches 4 of 4 nodes, to depth 3" in summary


@pytest.mark.parametrize("name", ["west0479", "young1c", "rajat01"])
def test_real_matrices(shared, name):
    check(read_matrix(shared / "matrices" / f"{name}.mtx.gz"))
