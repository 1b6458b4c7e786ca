"""An op that raises leaves the graph and the program as they were."""

import inspect

import numpy as np
import pytest
from support.small import add_one, bump, ints, run, step, temporary, variable

import graphflow as gf
from graphflow import host

TARGET = gf.Target.mk2(tiles_per_chip=4)
X = np.arange(48, dtype=np.float32).reshape(4, 12)


def account(graph, program):
    profile = gf.estimate(graph, program)
    return [each.name for each in profile.steps], profile.memory_per_tile.tolist(), list(graph.to_networkx())


REFUSED = {
    "build": lambda g, p, x, wrong: host.jit(lambda x, w: (x + w, x.sum(0))).build(g, p, x, X, out=(x, wrong)),
    "linear": lambda g, p, x, wrong: host.linear(g, p, x, x.T, out=wrong),
    "attention": lambda g, p, x, wrong: host.attention(g, p, x, 2, out=wrong),
    "by keyword": lambda g, p, x, wrong: host.attention(program=p, graph=g, qkv=x, heads=2, out=wrong),
    "on some tiles": lambda g, p, x, wrong: host.attention(g.on_tiles(range(2)), p, x, 2, out=wrong),
    "a number": lambda g, p, x, wrong: host.reduce(g, p, 2.0, out=wrong),
    "another graph's": lambda g, p, x, wrong: host.add(g, p, x, variable(gf.Graph(), X)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_nothing_is_left(name):
    graph, program = gf.Graph(TARGET), gf.Sequence()
    x, wrong = variable(graph, X, np.arange(4)[:, None]), ints(graph, [1, 2, 3])
    y = host.negative(graph, program, x)
    before = account(graph, program)
    with pytest.raises(gf.GraphError):
        REFUSED[name](graph, program, x, wrong)
    assert account(graph, program) == before
    np.testing.assert_array_equal(run(graph, program, host.subtract(graph, program, x, y), mode="python"), 2 * X)


def test_every_function_that_adds_to_a_graph_opens_a_transaction(monkeypatch):
    class Opened(Exception):
        pass

    def transaction(graph, *sequences):
        raise Opened(sequences)

    monkeypatch.setattr(gf.Graph, "transaction", transaction)
    for op in filter(inspect.isfunction, (getattr(host, name) for name in host.__all__)):
        names, program = list(inspect.signature(op).parameters), gf.Sequence()
        if names[0] == "graph":
            sequences = (program,) * (names[1] == "program")
            with pytest.raises(Opened) as caught:
                op(gf.Graph(), *sequences)
            assert caught.value.args == (sequences,)


def test_a_transaction_undoes_changes_to_what_was_there_before():
    graph = gf.Graph(TARGET)
    x, y, spare = ints(graph, [1, 2], 1), ints(graph, [0, 0], 1), temporary(graph, 100)
    shared = graph.add_compute_set()
    graph.add_vertex(shared, add_one, 1, x=x, y=y)
    program = gf.Sequence(gf.Execute(shared))
    with pytest.raises(KeyboardInterrupt), graph.transaction(program):
        graph.set_tile_mapping(x, 3)
        assert graph.get_tile_mapping(x).tolist() == [3, 3]
        with graph.transaction():
            graph.keep(spare)
            graph.set_initial_value(x, 7)
            graph.add_vertex(shared, bump, 1, x=y)
        graph.add_input_stream("words", np.int32, 2)
        stray = graph.add_variable(np.int32, 5)
        program.add(step(graph, bump, x=x))
        raise KeyboardInterrupt
    assert graph.get_tile_mapping(x).tolist() == [1, 1]
    assert run(graph, program, y, mode="python").tolist() == [2, 3]
    graph.add_input_stream("words", np.int32, 2)
    with pytest.raises(gf.GraphError, match="a temporary"):
        graph.set_initial_value(spare, 0)
    with pytest.raises(gf.GraphError, match="another graph"):
        graph.set_tile_mapping(stray, 0)


def test_an_inner_transaction_fails_alone():
    graph, program = gf.Graph(TARGET), gf.Sequence()
    with graph.transaction(program):
        x = ints(graph, [1, 2], 2)
        program.add(step(graph, bump, x=x))
        with pytest.raises(ZeroDivisionError), graph.transaction(program):
            program.add(step(graph, bump, x=graph.clone(x)), 1 / 0)
        program.add(step(graph, bump, x=x))
    assert run(graph, program, x, mode="python").tolist() == [3, 4]


def test_cached_attention_checks_its_scale_as_attention_does():
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=4))
    graph.map_linearly(qkv := graph.add_variable(np.float32, (1, 12)))
    with pytest.raises(gf.GraphError, match="scale must be a finite number"):
        host.cached_attention(graph, gf.Sequence(), qkv, host.add_kv_cache(graph, np.float32, 1, 4, 4), 0, scale=np.nan)


def test_a_numpy_number_is_a_number_to_clip_to():
    graph = gf.Graph(gf.Target.mk2(tiles_per_chip=4))
    graph.map_linearly(grad := graph.add_variable(np.float32, 8))
    host.clip_grad_norm(graph, gf.Sequence(), [grad], np.float32(1))
