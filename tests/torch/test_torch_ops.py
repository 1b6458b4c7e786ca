"""The table of ATen ops, against eager PyTorch."""

import functools
from unittest import mock

import pytest
import torch
from support.torch_cases import EVERYTHING, FAMILIES, ROUGH, SMOOTH, inputs_of
from support.torch_interpreted import interpreted, on_tiles, traced, with_gradients
from support.versus_torch import SMALL, Function, agrees, gradients_agree
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import graphflow as gf
from graphflow import host
from graphflow.host.frontends.engines import Compilation, Options
from graphflow.host.frontends.torch.ops import DECOMPOSITIONS, SUBSTITUTES, TABLE
from graphflow.host.frontends.torch.translator import Translator
from graphflow.host.ir import nodes

aten = torch.ops.aten
CASES = SMOOTH | ROUGH
#: The core ops that are refused.
NOT_TRANSLATED = {
    aten.nonzero.default: "The shape of its result depends on data.",
    aten.resize_.default: "It changes the shape of a tensor in place, and leaves any new elements undefined.",
}
#: Functionalization turns each into an op that has a row.
IN_PLACE = {
    aten.atan2.out: aten.atan2.default,
    aten._native_batch_norm_legit.default: aten._native_batch_norm_legit_functional.default,
}
#: These families have tests of their own.
ELSEWHERE = "attention", "convolutions", "norms", "products", "random", "scalars"
ERRORS = {torch.float16: 2e-3, torch.bfloat16: 2e-2}
TABLES = SUBSTITUTES, DECOMPOSITIONS, TABLE
#: The families that are compiled outside the slow tests.
CORE = "creation", "elementwise", "indexing", "norms", "products", "reductions", "scatters", "views"


def family_of(row):
    return row.__module__.rpartition(".")[2]


def compare(run, function, tensors):
    got, expected = (tree_leaves(each) for each in (run(function, *tensors), function(*tensors)))
    for number, (one, other) in enumerate(zip(got, expected, strict=True)):
        error = ERRORS.get(other.dtype, 1e-4) * (other.is_floating_point() or other.is_complex())
        message = f"Result {number}: {{}}".format
        torch.testing.assert_close(one, other, rtol=error, atol=error, equal_nan=True, msg=message)


def check(run, name):
    compare(run, with_gradients(CASES[name]) if name in SMOOTH else CASES[name], inputs_of(CASES[name]))


@functools.cache
def ops_checked_by(name):
    with mock.patch.object(Translator, "_values", autospec=True, side_effect=Translator._values) as values:
        check(interpreted, name)
    return {call.args[2] for call in values.call_args_list}


@pytest.mark.parametrize("name", CASES)
def test_ops_agree(name):
    assert ops_checked_by(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", CASES if EVERYTHING else ["in place", "topk", "index", "rows", "embedding_bag", "halves"]
)
def test_ops_agree_on_the_tiles(name):
    check(on_tiles("python"), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES if EVERYTHING else ["gather"])
def test_compiled_ops_agree(name):
    check(on_tiles("checked"), name)


@pytest.mark.parametrize("name", [n if n in CORE else pytest.param(n, marks=pytest.mark.slow) for n in FAMILIES])
def test_each_family_agrees_when_compiled(name, monkeypatch):
    reached = []

    def watched(row):
        return functools.wraps(row)(lambda *args, **options: reached.append(row) or row(*args, **options))

    for table in TABLES:
        for op in [op for op, row in table.items() if family_of(row) == name]:
            monkeypatch.setitem(table, op, watched(table[op]))
    agrees(FAMILIES[name], *inputs_of(FAMILIES[name]), options=SMALL | {"mode": "fast"})
    assert reached


def test_every_family_has_a_compiled_case():
    # The manual's example adds a row of its own.
    assert {family_of(row) for table in TABLES for row in table.values()} - {"__main__"} == FAMILIES.keys()


def test_every_row_is_checked():
    used = {TABLE[op].__code__ for name in CASES for op in ops_checked_by(name) if op in TABLE}
    rows = {row.__code__: str(op) for op, row in TABLE.items() if op.namespace == "aten"}
    elsewhere = {row.__code__ for row in TABLE.values() if row.__module__.endswith(ELSEWHERE)}
    assert [rows[code] for code in rows.keys() - used - elsewhere] == []


def test_every_core_op_is_translated_or_listed():
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    every = [getattr(getattr(aten, packet), own or "default") for packet, _, own in (n.partition(".") for n in names)]
    core = {IN_PLACE.get(op, op) for op in every if torch.Tag.core in op.tags}
    checked = {op for name in CASES for op in ops_checked_by(name)}
    # A composite op never arrives: PyTorch calls others in its place.
    left = {op for op in core - checked - TABLE.keys() - SUBSTITUTES.keys() if not op._can_decompose()}
    assert len(core) > 150
    assert left == NOT_TRANSLATED.keys()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.gather(1, i[None] - 1),
        lambda x, i: x.gather(1, i.expand(3, 2) - 1),
        lambda x, i: x.scatter(1, i.expand(3, 2) + 3, 1.0),
        lambda x, i: x.scatter_add(1, i[:, None] + 3, x),
        lambda x, i: x[i, i + 3],
        lambda x, i: x[i - 4],
        lambda x, i: x[i, i + 2**32],
        lambda x, i: functional.embedding(i - 1, x),
        lambda x, i: x.index_copy(0, i + 2, x[:2]),
        lambda x, i: functional.cross_entropy(x[:2], i + 3),
        lambda x, i: functional.nll_loss(x[:2], i - 1),
        lambda x, i: x.masked_scatter(x == x, x[0]),
        lambda x, i: x.index_put((x == x,), x[0]),
        lambda x, i: functional.one_hot(i, 1),
    ],
)
def test_an_index_out_of_range_stops_the_run(function):
    arguments = torch.randn(3, 4), torch.tensor([0, 1])
    with pytest.raises((IndexError, RuntimeError)):
        function(*arguments)
    model = host.from_torch(Function(function), **SMALL)
    with pytest.raises((gf.Aborted, gf.CodeletError)):
        model(*arguments)


@pytest.mark.slow
def test_random_ops_have_their_distributions():
    def draw(x):
        changed = [
            x.clone().uniform_(1, 3),
            x.clone().normal_(1, 2),
            x.clone().bernoulli_(0.25),
            (x + 0.25).bernoulli(),
        ]
        new = [torch.rand_like(x), torch.randn_like(x), torch.randint_like(x, 2, 5), torch.randint(3, x.shape).float()]
        new += [torch.multinomial(torch.tensor([1.0, 0, 0, 5]), len(x), True).float()]
        new += [torch.multinomial(x[:, None] + torch.tensor([1.0, 0, 2, 5]), 2)[:, 1].float()]
        return [*changed, *new, functional.dropout(x + 1, 0.2), torch.randperm(len(x))]

    *drawn, order = host.from_torch(Function(draw), **SMALL)(x := torch.zeros(4001))
    for got, expected in zip(drawn, draw(x), strict=False):
        torch.testing.assert_close(torch.std_mean(got), torch.std_mean(expected), rtol=0, atol=0.12 * expected.std())
    assert order.sort()[0].equal(torch.arange(4001))
    assert not order.equal(torch.arange(4001))


def test_a_number_from_a_tensor_stays_on_the_tiles():
    x, n = torch.randn(3, 5), torch.arange(4)

    def scaled(x, n):
        corner = x[0, 0].item()
        return x.clone() * corner + n.sum().item() // 2, x.add_(1) * corner

    agrees(scaled, x, n)
    with pytest.raises(gf.GraphError, match="a tensor with no axes"):
        agrees(lambda x, n: x[n[1]], x, n)
    with pytest.raises(gf.GraphError, match=r"a number from \.item\(\)"):
        agrees(lambda x: (x, x.sum().item()), x)


def test_assignments_through_masks_and_lists():
    def assign(x, value):
        x = x.clone()
        x[x > 0] = 2.5
        x[[0, 2], 1] = 0
        return x.index_fill(1, torch.tensor([2, 4]), value)

    gradients_agree(assign, torch.randn(3, 5), torch.randn(()))


def steps_of(function, *tensors):
    target = gf.Target.mk2()
    recording = traced(function, tensors, target)[0].recording
    return Compilation(recording, Options("", target, "fast", 1, (), 0.1)).estimate().steps


def test_a_cache_is_written_in_place():
    def write(cache, position, row):
        return cache.index_copy_(2, position, row).sum(2)

    steps = steps_of(write, torch.empty(1, 3, 1000, 64), torch.tensor([5]), torch.empty(1, 3, 1, 64))
    assert not [step.name for step in steps if step.name.startswith("Copy") and "/updates" not in step.name]


def test_cross_entropy_stores_only_the_gradient():
    program, _ = traced(with_gradients(functional.cross_entropy), [torch.empty(9, 30000), torch.zeros(9).long()])
    large = [node for node in program.recording.function.nodes if node.size >= 30000 and not node.is_view]
    assert [type(node) for node in large] == [nodes.Returned]


def test_topk_sorts_little_of_a_long_row():
    program, _ = traced(lambda x: x.topk(10), [torch.empty(2, 50001)])
    assert 0 < sum(node.size for node in program.recording.function.nodes if isinstance(node, nodes.Sort)) < 5000


def test_lookups_exchange_about_what_they_read():
    table, ids = torch.empty(30000, 128), torch.zeros(1024).long()
    x, each = torch.empty(12, 128, 256), torch.zeros(12, 128, 128).long()
    for function, tensors in (functional.embedding, (ids, table)), (lambda x, each: x.gather(-1, each), (x, each)):
        moved = sum(step.exchanged_bytes for step in steps_of(with_gradients(function), *tensors))
        assert moved < 3 * sum(t.nbytes for t in tensors)


def test_an_unsupported_backward_is_listed_with_its_line():
    with pytest.raises(
        gf.GraphError, match=r"multi_margin_loss_backward.default\n +in Function backward, at \w+.py:\d"
    ):
        gradients_agree(lambda x: functional.multi_margin_loss(x, torch.tensor([0, 2])), torch.randn(2, 3))


@pytest.mark.parametrize("dtype", ERRORS)
def test_a_number_is_rounded_to_meet_16_bit_floats_in_a_comparison(dtype):
    def function(x):
        return [x == 0.1, x != 0.2, x > 0.1, x <= 0.7, x % 0.1, x.fmod(0.1), torch.bucketize(0.1, x)]

    compare(interpreted, function, [x := torch.tensor([0.1, 0.2, 0.3, 0.7], dtype=dtype)])
    compare(
        interpreted, with_gradients(lambda x: [functional.threshold(x, 0.1, 5.0), functional.hardshrink(x, 0.1)]), [x]
    )


def test_the_gradient_of_logcumsumexp_has_only_the_rounding_of_pytorchs_formula():
    """That exponentiates a difference of large logarithms, so in float32 eager PyTorch loses digits too."""
    x, function = 100 * torch.randn(2, 300, dtype=torch.float64), with_gradients(lambda x: x.logcumsumexp(-1))
    torch.testing.assert_close(interpreted(function, x), function(x), rtol=0, atol=1e-9)
