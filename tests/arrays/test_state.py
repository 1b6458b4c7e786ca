"""Resident arrays, donation, what is reused between a function's methods, and the names in its profile."""

import copy
import functools
import gc
import weakref
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from support.random_arrays import pattern
from support.small import run, variable

import graphflow as gf
from graphflow import host
from graphflow.engine import estimates
from graphflow.host.frontends import engines
from graphflow.host.frontends import jit as jit_module

TARGET = gf.Target.mk2(tiles_per_chip=4)
X = np.arange(48, dtype="f4").reshape(6, 8) % 7 - 3
jit = functools.partial(host.jit, target=TARGET, mode="python")


def equal(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.fixture
def counts(monkeypatch):
    """How often each stage has been done."""
    found = Counter()

    def counted(owner, name):
        plain = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **options: found.update([name]) or plain(*args, **options))

    for owner, name in [
        *((gf.Engine, name) for name in ("read", "write")),
        *((engines, name) for name in ("optimise", "lower")),
        (jit_module, "record"),
        (estimates, "compile_schedule"),
    ]:
        counted(owner, name)
    return found


def bump(w):
    w += 1


def put(cache, i, row):
    cache += 1
    cache[i] = row


# Resident arrays


def test_it_is_written_once_and_not_charged(counts):
    w, product = host.resident(X), jit(lambda x, w: x @ w.T)
    for n in range(3):
        equal(product(X + n, w), (X + n) @ X.T)
    assert counts["write"] == 3 + 1
    assert product.profile().host_io.input_bytes == product.estimate(X, w).host_io.input_bytes == X.nbytes
    w.write(X[0])
    equal(product(X, w), X @ np.tile(X[0], (6, 1)).T)
    assert (counts["write"], counts["record"], counts["compile_schedule"]) == (6, 2, 1)


def swap(a, b, x):
    a[...], b[...] = b.copy(), a.copy()


def old_and_new(a, b, x):
    old = a.copy()
    a *= 2
    return old, a, a.T[::2], b


def takes_the_variable(a, b, x):
    y = a.copy()
    y[0] = 9
    a[...] = x + b
    return y


def momentum(w, m, x):
    m *= 0.5
    m += x @ w.T @ x / 64
    w -= m / 4
    return w.sum()


def shifted(a, b, x):
    a[1:] = a[:-1]
    b[...] = b[::-1] + a
    b.reshape(-1)[::5] = 0


def both_the_same(a, b, x):
    a[...] = b[...] = x * a


def looped(a, b, x):
    def body(a):
        a += b
        return a

    host.repeat(3, body, a)
    b[:, :6] = a @ x.T
    return host.repeat(2, lambda s: s + x, b)


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("step", [swap, old_and_new, takes_the_variable, momentum, shifted, both_the_same, looped])
def test_changes_in_place_last_as_numpys_do(step, captured, monkeypatch):
    arrays = [X.copy(), X[::-1] + 1]
    handles = host.resident(arrays)
    jitted = jit(lambda x: step(*handles, x)) if captured else functools.partial(jit(step), *handles)
    got = [jitted(X + n) for n in range(2)]
    monkeypatch.setattr(host, "repeat", lambda n, body, s: functools.reduce(lambda s, _: body(s), range(n), s))
    expected = [copy.deepcopy(step(*arrays, X + n)) for n in range(2)]
    np.testing.assert_equal(got, expected)
    np.testing.assert_equal([handle.read() for handle in handles], arrays)


@pytest.mark.parametrize("step", [lambda w, i, g: w.__isub__(g * 0.5)[0, 0], lambda w, i, g: w.__setitem__(i, g)])
def test_a_change_needs_no_second_copy(step):
    w = host.resident(np.broadcast_to(np.float32(0), (2048, 256)))
    profile = jit(step).estimate(w, np.int32(0), np.ones(256, "f4"))
    assert w.nbytes < profile.memory_per_tile.sum() < 1.1 * w.nbytes
    assert profile.host_io.input_bytes + profile.host_io.output_bytes < 1100


def test_compiled_training_agrees_with_numpy():
    def step(params, x, rate):
        error = x @ params["w"] - x[:, :3]
        params["w"] -= rate * (x.T @ error)
        params["steps"] += 1
        return (error * error).sum()

    x, plain = pattern((20, 8), np.float32, 0), {"w": np.zeros((8, 3), "f4"), "steps": np.array(0, "i4")}
    params, jitted = host.resident(plain), host.jit(step, target=TARGET)
    for rate in np.float32([1e-3, 2e-3, 1e-3]):
        np.testing.assert_allclose(jitted(params, x, rate), step(plain, x, rate), rtol=1e-4)
    np.testing.assert_allclose(params["w"], plain["w"], atol=1e-5)
    assert int(params["steps"]) == 3


def test_layers_on_several_chips_keep_their_own_state():
    def step(weights, x):
        for w in weights:
            x = np.tanh(x @ w)
            w *= 0.5
        return x

    plain = [pattern((200, 200), np.float32, seed) / 400 for seed in range(4)]
    weights, x = host.resident(plain), np.ones((2, 200), "f4")
    jitted = jit(step, target=gf.Target.mk2(chips=4, tiles_per_chip=2), mode="fast")
    for _ in range(2):
        np.testing.assert_allclose(jitted(weights, x), step(plain, x), atol=1e-4)
    equal(np.stack(weights), np.stack(plain))
    assert jitted.profile().memory_per_tile.sum() < 1.5 * 4 * plain[0].nbytes


def test_an_attribute_or_item_stays_a_handle(counts):
    class Model:
        def __init__(self):
            self.w, self.rest = host.resident(X), host.resident({"ids": np.array([2, 0])})

        @jit
        def step(self, x):
            self.w -= x
            self.rest["ids"] += 1
            rows = np.concatenate([x[self.rest["ids"]], np.take(X, self.rest["ids"], axis=0), self.w[:1]])
            return rows, host.repeat(2, lambda s: s + np.maximum(self.w, 0).sum(0), x)

    first, second = Model(), Model()
    for model, n in (first, 1), (second, 1), (first, 2):
        rows, looped = model.step(X)
        equal(rows, np.concatenate([X[[2 + n, n]], X[[2 + n, n]], X[:1] * (1 - n)]))
        equal(looped, X + 2 * np.maximum(X * (1 - n), 0).sum(0))
    assert isinstance(first.w, host.Resident) and counts["compile_schedule"] == 1
    equal(second.w.read(), X - X)


def test_ops_and_sparse_products_take_one():
    v, a = host.resident(X[0]), sp.csr_array(X.T @ X)
    jit(lambda: host.add(a @ v, v, out=v))()
    equal(v.read(), a @ X[0] + X[0])


def test_the_newest_value_follows_it_between_functions_and_signatures():
    w, add, total = host.resident(X), jit(lambda w, x: w.__iadd__(x)[0, 0]), jit(np.sum)
    for x in X, X[0], X, X[0]:
        expected = w.read() + x
        add(w, x)
        assert total(w) == expected.sum()
    equal(w.read(), 3 * X + 2 * X[0])


def test_handles_take_turns_in_one_engine_and_trade_places():
    (a, b), step = host.resident([X, -X]), jit(lambda a, b: (bump(a), b.__imul__(2))[0])
    for pair in (a, b), (b, a), (a, a):
        step(*pair)
    equal(a.read(), ((X + 1) * 2 + 1) * 2)
    equal(b.read(), -X * 2 + 1)


@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
def test_one_that_is_passed_may_also_be_captured(order):
    plain = [X.copy(), -X]
    handles = host.resident(plain)
    jitted = jit(lambda w: bump(w) or w + handles[0])
    for k in order:
        equal(jitted(handles[k]), bump(plain[k]) or plain[k] + plain[0])


def test_it_outlives_an_engine_that_is_evicted_closed_or_forgotten(monkeypatch):
    monkeypatch.setattr(jit_module, "ENGINES_KEPT", 1)
    w, step = host.resident(X), jit(bump)
    step(w)
    step(host.resident(X[0]))
    with step.engine(w) as engine:
        assert engine.inputs == ()
        engine.run()
        w *= 2
        engine.run()
    with pytest.raises(gf.GraphError, match="closed"):
        engine.run()
    jit(bump)(w)
    gc.collect()
    equal(w.read(), (X + 2) * 2 + 2)


def test_a_function_does_not_keep_what_it_was_passed_for_long():
    step, w = jit(bump), host.resident(X)
    step(w)
    gone = weakref.ref(w._residence)
    step(w := host.resident(X))
    assert gone() is None


def test_a_call_that_fails_changes_nothing():
    cache, step = host.resident(X), jit(put)
    step(cache, np.int32(0), X[1])
    with pytest.raises(gf.GraphflowError, match=r"test_state\.py"):
        step(cache, np.int32(6), X[1])
    step(cache, np.int32(2), X[3])
    put(expected := X.copy(), 0, X[1])
    put(expected, 2, X[3])
    equal(cache.read(), expected)


def test_without_rollback_nothing_is_read_and_a_failure_loses_it(counts):
    cache, step = host.resident(X, "cache", rollback=False), jit(put)
    for i in range(3):
        step(cache, np.int32(i), X[0])
    assert (counts["read"], counts["write"]) == (0, 1 + 2 * 3)
    with pytest.raises(gf.GraphflowError, match=r"test_state\.py"):
        step(cache, np.int32(6), X[0])
    for use in cache.read, lambda: step(cache, np.int32(0), X[0]):
        with pytest.raises(gf.GraphError, match="'cache' has no value"):
            use()
    cache.write(0)
    step(cache, np.int32(0), np.ones(8, "f4"))
    equal(cache.read(), np.ones_like(X))


def test_threads_lose_no_change():
    handles, steps = host.resident([X[0], X[1]]), [jit(bump), jit(bump), bump]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: steps[n % 3](handles[n % 2]), range(120)))
    equal(np.stack(handles), X[:2] + 60)


def test_on_the_host_it_is_a_copy_that_numpy_can_use():
    source = X.astype(">f4")
    tree = host.resident({"a": source, "tied": source, "n": 3, "t": np.int32(1)})
    w, source[0] = tree["a"], 99
    assert w is tree["tied"] is host.resident(w) and tree["n"] == 3
    w.read()[0] = np.asarray(w)[0] = 99
    equal(w + 1, X + 1)
    assert (w.shape, w.dtype, len(w), w.sum(), w[1, 2]) == (X.shape, X.dtype, 6, X.sum(), X[1, 2])
    with pytest.raises(ValueError, match="read-only"):
        w[0][0] = 1
    twin, w[0] = copy.deepcopy(w), 5
    equal(twin.read(), X)
    assert (w.read()[0] == 5).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: host.resident([1.0]), "found none"),
        (lambda w: host.resident(X.astype(complex)), "complex"),
        (lambda w: host.resident(np.ma.masked_less(X, 0)), "plain NumPy"),
        (lambda w: w.write(X.T), r"\(8, 6\) does not fit"),
        (lambda w: host.resident(np.arange(3)).write(0.5), "float64 values"),
        (lambda w: jit(lambda x: x + w.read())(X), "fixed for good"),
        (lambda w: jit(lambda x: x + X.dot(w))(X), "conversion to a NumPy array"),
        (lambda w: jit(lambda x: w.write(x))(X), "in place"),
        (lambda w: jit(lambda x: host.resident(x))(X), "outside the function"),
        (lambda w: jit(lambda x: host.repeat(2, lambda s: bump(w) or s, x))(X), "outside the loop"),
        (lambda w: jit(lambda x: x + w).build(gf.Graph(), gf.Sequence(), X), "pass a tensor"),
        (lambda w: jit(bump, donate="u"), "no argument 'u'.*are: w"),
        (lambda w: jit(bump, donate=[1]), "no argument 1"),
        (lambda w: jit(bump, donate=True), "names or positions"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(gf.GraphError, match=message):
        call(host.resident(X))


# Donation


def relax(u, f):
    return host.repeat(3, lambda u: u * 2 + f, u)


@pytest.mark.parametrize("donate", ["u", 0, ("u", "f")])
def test_an_engine_overwrites_only_what_is_donated(donate):
    u, memory = np.tile(X, (20, 10)), []
    for jitted in jit(relax), jit(relax, donate=donate):
        with jitted.engine(f=u[0], u=u) as engine:
            engine.run()
            equal(engine.result(), 8 * u + 7 * u[0])
            memory.append((engine.profile().memory_per_tile.sum(), (engine.read(engine.inputs[1]) == u).all()))
    assert memory[0][0] - memory[1][0] >= u.nbytes and [kept for _, kept in memory] == [True, False]


def poke(a, b):
    a, b = a.copy(), b.copy()
    a[0] = 7
    b[1] = a[1] + b[0]
    return a, b


@pytest.mark.parametrize("function", [poke, lambda a, b: (relax(a, b), relax(b, a)), lambda a, b: (poke(a, b)[1],)])
@pytest.mark.parametrize("outs", [lambda a, b: None, lambda a, b: (a, b), lambda a, b: (b, a)])
@pytest.mark.parametrize(
    "views",
    [
        lambda t: (t[:3], t[3:]),
        lambda t: (t[::2], t[::-2]),
        lambda t: (t[:3], t[:3]),
        lambda t: (t[:3], t[1:4]),
        lambda t: (t[np.array([0, 1, 0])], t[3:]),
    ],
)
def test_donated_tensors_may_overlap(function, outs, views):
    graph, program = gf.Graph(TARGET), gf.Sequence()
    t = variable(graph, X, np.arange(6)[:, None] % 3)
    expected = jit(function)(*views(X))
    a, b = views(t)
    apart = gf.concat([a, b]).is_parallel_writeable
    assert apart == (len(np.unique(views(np.arange(48).reshape(6, 8)))) == 48)
    out = outs(a, b) if apart else outs(t[:3], t[3:])
    results = jit(function, donate=(0, 1)).build(graph, program, a, b, out=out and out[: len(expected)])
    got = run(graph, program, *results, t, mode="python")
    np.testing.assert_equal(list(got[:-1]), list(expected))


@pytest.mark.parametrize("function", [poke, lambda a, b: (relax(a, 1), relax(b, 2))])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_results_may_go_to_the_donated_tensors_in_any_order(function, order):
    graph, program = gf.Graph(TARGET), gf.Sequence()
    pair = [variable(graph, x, np.arange(6)[:, None] % 3) for x in (X, -X)]
    jit(function, donate=(0, 1)).build(graph, program, *pair, out=(out := [pair[k] for k in order]))
    equal(run(graph, program, *out, mode="python"), jit(function)(X, -X))


def test_build_works_in_a_donated_tensor():
    for donate in (), "a":
        graph, program = gf.Graph(TARGET), gf.Sequence()
        a = variable(graph, X, np.arange(6)[:, None] % 3)
        assert jit(poke, donate=donate).build(graph, program, a, X)[0].may_share_memory(a) == bool(donate)


# Reuse


def test_an_engine_after_a_call_builds_nothing_and_is_its_own(counts):
    jitted = jit(lambda x: x * X + 1)
    jitted(X)
    with jitted.engine(2 * X) as engine:
        jitted(3 * X)
        engine.run()
        equal(engine.result(), 2 * X * X + 1)
        assert engine.profile().cycles == jitted.profile().cycles
    equal(jitted(X), X * X + 1)
    assert [counts[stage] for stage in ("record", "optimise", "lower", "compile_schedule")] == [1, 1, 1, 1]


@pytest.mark.parametrize(("donate", "lowered"), [((), 2), ("u", 1)])
def test_an_input_that_the_call_consumed_is_lowered_again_unless_donated(counts, donate, lowered):
    jitted = jit(relax, donate=donate)
    jitted(X, X)
    for _ in range(2):
        jitted.engine(X, X).close()
    assert [counts[stage] for stage in ("record", "optimise", "lower", "compile_schedule")] == [1, 1, lowered, lowered]


def test_a_call_after_an_estimate_compiles_again_only_if_the_program_differs(counts):
    scale = [2.0]
    jitted = jit(lambda x: x * scale[0])
    jitted.estimate(X)
    equal(jitted(X), 2 * X)
    assert counts["optimise"] == counts["compile_schedule"] == 1
    jitted.estimate(X[0])
    scale[0] = 3.0
    equal(jitted(X[0]), 3 * X[0])


def test_an_executable_is_of_its_graph_as_it_was_first_used():
    graph = gf.Graph(TARGET)
    a, b = variable(graph, X, 0), variable(graph, -X, 1)
    executable = gf.Executable(graph, gf.Copy(a, b))
    assert executable.estimate().cycles == gf.estimate(graph, gf.Copy(a, b)).cycles
    variable(graph, X, 2)
    with gf.Engine(graph, executable) as first, gf.Engine(graph, executable) as second:
        first.run()
        equal([first.read(b), second.read(b)], [X, -X])
    with pytest.raises(gf.GraphError, match="graph that it was made from"):
        gf.Engine(gf.Graph(), executable)


# Names


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Norm:
    def __call__(self, x):
        return x.max(0)


def attention(x, w):
    return x @ w


def block(x, w):
    return np.tanh(functools.reduce(lambda x, w: attention(x, w), [w], x))


def smooth(x):
    return np.sin(x)


def solve(x):
    return host.repeat(2, smooth, x)


@decorated
def model(params, x):
    for layer in params["blocks"]:
        x = block(x, layer.w)
    return [Norm()(solve(x)) for _ in range(1)][-1] + params["<a/b>"]


def test_steps_are_in_the_scopes_of_the_users_calls_and_inputs_have_key_paths():
    layer, w = namedtuple("layer", "w"), np.ones((64, 64), "f4")
    profile = jit(model).estimate({"blocks": [layer(w), layer(host.resident(w))], "<a/b>": w[0]}, w)
    scopes = {step.name.split("/matmul")[0] for step in profile.steps}
    assert scopes >= {"model/block.0/attention", "model/block.1/attention", "model/solve/smooth/sin"}
    assert any(name.startswith("model/Norm/max") for name in scopes)
    names = {each.name for each in profile.allocations}
    assert names >= {"params.blocks.0.w", "params.blocks.1.w", "params['<a/b>']", "x"}
    assert "<a/b>" not in profile.html()
