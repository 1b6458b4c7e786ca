"""Calls of PyTorch's ops on odd shapes, by family. A function's parameters name its inputs, from `INPUTS`."""

import functools
import inspect
import math
import os

import torch
from torch import fft, linalg, special
from torch.nn import functional as f

aten = torch.ops.aten
#: Whether the slow tests take every case, which needs many minutes.
EVERYTHING = os.environ.get("GRAPHFLOW_TEST_TORCH") == "all"
INF, NAN = math.inf, math.nan
INPUTS = {
    **dict.fromkeys("xy", lambda: torch.randn(3, 5, 7)),
    **dict.fromkeys("ab", lambda: torch.randn(5, 7)),
    "v": lambda: torch.randn(7),
    "unit": lambda: torch.rand(5, 7) * 0.9 + 0.05,
    "scalar": lambda: torch.randn(()),
    "empty": lambda: torch.randn(3, 0, 7),
    "long": lambda: torch.randperm(3 * 1003).view(3, 1003) - 1500.5,
    "image": lambda: torch.randn(2, 4, 5, 7),
    "volume": lambda: torch.randn(1, 2, 3, 5, 4),
    "grid": lambda: torch.rand(2, 3, 4, 2) * 3 - 1.5,
    "grid3": lambda: torch.rand(1, 2, 3, 2, 3) * 3 - 1.5,
    "square": lambda: torch.randn(2, 5, 5) + 4 * torch.eye(5).flip(0),
    "odd": lambda: torch.tensor([[0, -0.0, 1, -1, INF, -INF, NAN], [2.5, -INF, -INF, NAN, 0.5, -2.5, 0.5]]),
    "z": lambda: torch.randn(5, 6, dtype=torch.complex64),
    **dict.fromkeys("mn", lambda: torch.randint(-9, 10, (5, 7))),
    "byte": lambda: torch.randint(256, (5, 7), dtype=torch.uint8),
    "h": lambda: torch.randn(5, 7).half(),
    "bf": lambda: torch.randn(5, 7).bfloat16(),
    "mask": lambda: torch.arange(35).view(5, 7) % 3 == 0,
    "tokens": lambda: torch.randint(-3, 4, (6, 8)).bfloat16(),
    "experts": lambda: torch.randint(-3, 4, (2, 8, 8)).bfloat16(),
    "ends": lambda: torch.tensor([2, 6], dtype=torch.int32),
    # Indices. Those in `i` repeat, and those in `j` count from either end.
    "i": lambda: torch.tensor([4, 0, 2, 4, 1]),
    "j": lambda: torch.tensor([[-1], [2], [-3]]),
    "each": lambda: torch.randint(5, (3, 4, 6)),
    "order": lambda: torch.rand(3, 5, 7).argsort(1),
}
_OF_ANY = "abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 neg"
_OF_ANY += " reciprocal relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc frac isnan isinf isfinite signbit"
_OF_TWO = "add sub rsub mul div atan2 fmod remainder hypot copysign minimum maximum fmin fmax logaddexp"
_TESTS = "eq ne lt le gt ge logical_and logical_or logical_xor"
_BITS = "bitwise_and bitwise_or bitwise_xor gcd lcm"
_ACTIVATIONS = "gelu silu elu leaky_relu hardtanh relu6 hardswish hardsigmoid softplus mish hardshrink softshrink"


def _all(names, *operands, space=torch):
    return [getattr(space, name)(*operands) for name in names.split()]


def _changed(x, mask):
    x = x * 1
    x[:, 1].mul_(3)
    x.view(-1)[::2] += 1
    x.transpose(0, 2)[0] = 7
    x[0].diagonal(1).zero_()
    x[1:].select(1, 2).sin_()
    x[2].masked_fill_(mask, -1)
    x.as_strided((2, 3), (9, 2), 1).neg_()
    return x


def _bags(a, i, mode, **options):
    offsets = torch.arange(4, device=i.device) // 2 * 3
    return f.embedding_bag(i, a, offsets, mode=mode, **options)


def _resized(x, modes, **options):
    sizes = [{"size": [9, 3, 4][: x.ndim - 2]}, {"scale_factor": 2}, {"scale_factor": 0.7}, {"scale_factor": 3.3}]
    return [f.interpolate(x, mode=mode, **size, **options) for mode in modes.split() for size in sizes]


def _sampled(x, grid, mode):
    paddings = "zeros", "border", "reflection"
    return [f.grid_sample(x, grid, mode, padding, corners) for padding in paddings for corners in (False, True)]


def _losses(x, targets, weights, loss=f.cross_entropy):
    options = {}, {"weight": weights.detach(), "ignore_index": 4}, {"reduction": "none"}, {"reduction": "sum"}
    return [loss(x, targets, **each) for each in options]


def _reductions(reduce, *arguments):
    kinds = ("prod", "mean", "amax", "amin")
    return [reduce(*arguments, kind, include_self=own) for kind in kinds for own in (False, True)]


#: Their gradients are compared too.
SMOOTH = {
    "functions": lambda unit: _all(_OF_ANY.replace("acosh ", ""), unit),
    "arithmetic": lambda x, v: _all(_OF_TWO, x, v),
    "numbers": lambda a: [a.add(a, alpha=3), 2 - a, 2 / a, a**2, a.abs() ** -0.5, 2**a, a.clamp(-0.3, 0.4), a % 0.7],
    "activations": lambda a: [*_all(_ACTIVATIONS, 3 * a, space=f), f.gelu(a, approximate="tanh"), f.logsigmoid(a)],
    "choices": lambda a, b, mask: [a.where(mask, b), a.masked_fill(mask, 2), a.clamp(b), a.lerp(b, 0.3)],
    "gammas": lambda a: [(4 * a).lgamma(), (a.abs() + 0.1).digamma()],
    "inverses": lambda unit: [(2 * unit - 1).erfinv(), special.ndtri(unit), special.log_ndtr(-60 * unit)],
    "reshapes": lambda x: [x.view(15, 7), x.mT.reshape(-1), x[None].squeeze(0), x[:, :1].expand(2, 3, 4, 7), x.clone()],
    "slices": lambda x: [x[1:, ::2, -3:], x[-1], *x.split([2, 5], -1), *x.unbind(1), *x.chunk(2), x[0].t()],
    "moves": lambda x: [x.permute(2, 0, 1), x.flip(0, -1), x.roll((1, -2), (0, 2)), x.roll(4), x.repeat(2, 1, 1, 2)],
    "joins": lambda x, y, empty: [torch.cat([x, empty, y], -2), torch.stack([x, y], 1), x[:, :1].repeat(1, 3, 1)],
    "diagonals": lambda x: [x.diagonal(1, 1, 2), x[0].diag_embed(), x.tril(-1), x.triu(2), x.unfold(-1, 3, 2)],
    "shuffles": lambda image: [f.pixel_shuffle(image, 2), f.pixel_unshuffle(image[..., 1:, 1:], 2)],
    "in place": _changed,
    "sums": lambda x: [x.sum(), x.sum((0, -1), True), x.mean(1), x.prod(-1), x.norm(dim=1), x.logsumexp(0)],
    "extremes": lambda x: [x.amax((0, 2)), x.amin(), x.max(), *x.max(1), *x.min(-1, True), x.argmax(1), x.argmin()],
    "spreads": lambda x: [x.var(1), x.std(), *torch.var_mean(x, (0, 2), correction=0, keepdim=True)],
    "softmax": lambda x: [x.softmax(1), x.softmax(-1), x.log_softmax(0), x.log_softmax(-1)],
    "scans": lambda x: [x.cumsum(1), x.cumprod(-1), *x.cummax(1), *x.cummin(-1), x.logcumsumexp(-1)],
    "no axes": lambda scalar: [scalar.sum(0), scalar.softmax(-1), scalar.cumsum(0), *scalar.sort(), *scalar.topk(1)],
    "no elements": lambda empty: [empty.sum(1), empty.prod(1), empty.exp(), empty.mT @ empty, empty.cumsum(1)],
    "sorts": lambda x: [*x.sort(1), *x.sort(descending=True), *x.kthvalue(2, 1), *x.median(-1), x.median()],
    "topk": lambda long, x: [*long.topk(5), *long.T.topk(3, 0, False), *long.topk(1), *x.topk(4, 1)],
    "index": lambda x, i, j: [x[j], x[:, i], x[j, :, i], x[:, j, i], x[j, i], x.index_select(-1, i), x.take(j)],
    "gather": lambda x, each, i: [
        x.gather(1, each),
        x.gather(-1, each),
        x.gather(-1, each[..., :1]),
        x.gather(1, each[:, :, :1].expand(3, 4, 7)),
        x[0, 0].gather(0, i),
    ],
    "scatter": lambda x, y, order, each: [
        x.scatter(1, order[:, :3], y[:, :3]),
        x.scatter(-1, each, 2.5),
        x.scatter_add(1, each, y[:, :4, :6]),
        x.scatter_add(1, each[:, :, :1].expand(3, 4, 7), y[:, :4]),
    ],
    "scatter_reduce": lambda x, y, each: _reductions(x.scatter_reduce, 1, each, y[:, :4, :6]),
    "index_reduce": lambda x, y, i: _reductions(x.index_reduce, 1, i, y),
    "rows": lambda x, y, i: [x.index_add(1, i, y, alpha=2), x.index_copy(1, i[:3], y[:, :3]), x.index_fill(2, i, 3)],
    "index_put": lambda x, y, i, j: [
        x.index_put((j, i), y, accumulate=True),
        x.index_put((j,), y[0]),
        aten.index_put(x, [j, None, i[:3]], y[0, :3, :5], True),
        x.put(i, y[0, 0, :5], accumulate=True),
    ],
    "masked_scatter": lambda a, b, mask: [a.masked_scatter(mask, b), a.masked_scatter(mask[:, :1], b)],
    "embedding": lambda a, each: [f.embedding(each, a, 2), f.embedding(each, a, scale_grad_by_freq=True)],
    "embedding_bag": lambda a, v, i: [
        *(_bags(a, i, mode, padding_idx=padding) for mode in ("sum", "mean", "max") for padding in (None, 0)),
        _bags(a, i, "sum", per_sample_weights=v[:5]),
    ],
    "cross_entropy": lambda a, i, v: [*_losses(a, i, v), f.cross_entropy(a, i, label_smoothing=0.1)],
    "nll_loss": lambda a, i, v: [*_losses(a, i, v, f.nll_loss), *_losses(v, i[0], v)],
    "nll_loss2d": lambda x, order, v: _losses(x, order[:, 0], v[:5]),
    "losses": lambda a, unit: _all("mse_loss l1_loss huber_loss binary_cross_entropy_with_logits", a, unit, space=f),
    "constant pads": lambda x: [f.pad(x, (1, 2, 0, 3), value=1.5), f.pad(x, (-2, 3, 1, -1)), f.pad(x, (-7, 2))],
    "edge pads": lambda x, image, volume: [
        f.pad(each, pads, mode)
        for mode in ("reflect", "replicate", "circular")
        for each, pads in [(x, (3, 1)), (image, (2, 0, -1, 3)), (volume, (1, 2, 2, 1, 0, 1))]
    ],
    "windows": lambda image: [
        f.unfold(image, (2, 3), (2, 1), (1, 2), (1, 2)),
        f.fold(image.view(2, 20, 7)[..., :6], (4, 7), (2, 5), padding=(1, 0), stride=2),
    ],
    "nearest": lambda x, image, volume: [_resized(each, "nearest nearest-exact") for each in (x, image, volume)],
    "linear": lambda x, volume: [_resized(x, "linear", align_corners=True), _resized(volume, "trilinear")],
    "bilinear": lambda image: [_resized(image, "bilinear bicubic", align_corners=each) for each in (False, True)],
    "antialias": lambda image: _resized(image, "bilinear bicubic", antialias=True),
    "grid_sample": lambda image, grid: _sampled(image, grid, "bilinear"),
    "grid_sample nearest": lambda image, grid: _sampled(image, grid, "nearest"),
    "grid_sample bicubic": lambda image, grid: f.grid_sample(image, grid, "bicubic", "reflection", False),
    "grid_sample 3d": lambda volume, grid3: f.grid_sample(volume, grid3, align_corners=True),
    "complex": lambda z, a, b: [z * z.conj(), z.abs(), z.angle(), z.exp().imag, z.mH @ z, torch.complex(a, b) / 2j],
    "rotary": lambda image, a: torch.view_as_real(
        torch.view_as_complex(image[..., :6].reshape(2, 4, 5, 3, 2).contiguous()) * torch.polar(a[:, :3], a[:, 4:])
    ),
    "fft": lambda z, a: [fft.fft(z), fft.ifft2(z, norm="ortho"), fft.rfft(a), fft.irfft(z, 9), fft.hfft(z, dim=0)],
    "distances": lambda x, a: [*(torch.cdist(x, a[:4], p) for p in (1, 2, 3, INF)), torch.pdist(a)],
    "products": lambda x, y, a: [torch.addbmm(a[:, :5], x, y.mT), f.bilinear(a, a[:, :5], x.mT)],
    "weight_norm": lambda x, v: torch._weight_norm(x, v.view(1, 1, 7), 2),
    "solves": lambda square, a: [linalg.solve(square, a), linalg.solve(square.mT, a.T, left=False), square.inverse()],
    "slogdet": lambda square: [*square.slogdet(), *square.mT.slogdet(), square.detach().det()],
    "cholesky": lambda square, a: [lower := linalg.cholesky(square @ square.mT), a.cholesky_solve(lower)],
}

#: Only their values are compared.
ROUGH = {
    "special values": lambda odd: [*_all(_OF_ANY, odd), odd.nan_to_num(), odd.angle(), odd.lgamma(), odd.erfinv()],
    "special pairs": lambda odd: _all(f"{_OF_TWO} {_TESTS} nextafter", odd[:, :, None], odd[:, None]),
    "special rows": lambda odd: [
        *(odd.amax(1), odd.argmax(1), odd[:, :6].log_softmax(1), odd[1, :3].log_softmax(0), *odd.cummax(1)),
        *(*odd.sort(descending=True, stable=True), odd.topk(3)[0], odd.topk(3, 1, False)[0], odd.nanmedian(1)[0]),
    ],
    "integers": lambda m, n: [*_all(f"{_BITS} {_TESTS}", m, n), ~m, m << 3, m >> 1, m**2, m.pow(n % 5 - 2), m.sign()],
    "division": lambda m, a: [
        torch.div(top, by, rounding_mode=mode)
        for mode in (None, "floor", "trunc")
        for top in (m, a)
        for by in (-4, 0.3)
    ],
    "promotion": lambda m, byte, mask, a, scalar: [
        *(m + 0.5, byte + 200, byte - m, mask + mask, mask * 2, m * scalar, a + scalar.double(), m / m.abs().clamp(1)),
        *(byte.sum(), mask.sum(0), mask.cumsum(1), m.sin(), torch.where(mask, byte, a), (50 * a).to(torch.int32)),
    ],
    "bools": lambda mask, m: [mask.any(0), mask.all(), m.any((0, 1)), mask.amax(1), mask.logical_not(), mask.tril()],
    "halves": lambda h, bf, i: [
        [x * 0.1, x + 1e-3, x.sum(1), x.mean(), x.var(0), x.softmax(0), x.topk(2)[0], f.cross_entropy(x, i), x.float()]
        for x in (h, bf)
    ],
    "bits": lambda a: a.view(torch.int32),
    "creation": lambda a: [
        *(a.new_zeros(2, 3), a.new_ones(()), a.new_full((3,), 7, dtype=torch.int8), torch.full_like(a, INF)),
        *(torch.arange(1, 3, 0.3, device=a.device), torch.linspace(4.3, 1, 9, device=a.device)),
        *(torch.eye(3, 5, device=a.device), torch.empty_like(a).fill_(2), torch.empty_like(a).copy_(a[0])),
    ],
    "searches": lambda a, b, m: [
        *(torch.bucketize(a, b[0].sort()[0]), torch.searchsorted(m.sort()[0], m + 1, right=True), torch.isin(m, m[0])),
        *(a.histc(5, -1, 2), a.histc(3), m.mode(1)[0], torch.nonzero_static(m > 5, size=12)),
    ],
    "repeats": lambda a, i: a.repeat_interleave(i, 0, output_size=11),
    "masks": lambda x, mask, v: [
        aten.index_put(x, [None, mask], v[0]),
        aten.index_put(x, [None, mask], x.flatten()[:12], True),
        x[0].index_put((mask[:, 0],), v),
    ],
    "negated": lambda z: [z.conj().imag, aten._neg_view(z.real) + 1],
}


def _packed(results):
    """They have one shape. Each becomes a row of one result, so that one codelet computes them all."""
    rows = torch.arange(len(results), device=results[0].device).view(-1, *[1] * results[0].ndim)
    return functools.reduce(lambda rest, each: torch.where(rows == each[0], each[1], rest), enumerate(results), 0)


def _encoded(x, a):
    weights = torch.cat([a, a[:2]]).repeat(3, 1), a[0].repeat(3), torch.cat([a[3:], a]), a[1]
    return aten._native_multi_head_attention(x, x, x, 7, 1, *weights, None, False)[0]


#: For each file of the table, a case that is compiled. It has few results, since each takes a codelet or more.
FAMILIES = {
    "attention": lambda image: f.scaled_dot_product_attention(image, image, image, is_causal=True),
    "complexes": lambda a, b: torch.view_as_real(fft.fft(torch.complex(a, b).conj())),
    "convolutions": lambda image: f.max_pool2d(f.conv2d(image, image[:, :, :3, :3], padding=1), 2),
    "creation": lambda v: torch.linspace(4.3, 1, 7, device=v.device) * v + torch.full_like(v, 2),
    "elementwise": lambda odd: _packed(
        [
            *_all("rsqrt sign frac round relu", odd),
            *_all("rsub remainder fmod maximum", odd, odd[1]),
            *_all(_ACTIVATIONS, odd.nan_to_num(0, 50, -50), space=f),
            *(odd.div(0.3, rounding_mode="floor"), odd.clamp(-0.3, 0.4), odd**-0.5),
        ]
    ),
    "embeddings": lambda a, i: [f.embedding(i, a), _bags(a, i, "mean")],
    "encoders": _encoded,
    "experts": lambda tokens, experts, ends: torch._grouped_mm(tokens, experts, ends),
    "grids": lambda image, grid: f.grid_sample(image, grid, align_corners=True),
    "indexing": lambda x, each, i: [x.gather(1, each), x[:, i].tril()],
    "linalg": lambda square, a: linalg.solve(square[0], a),
    "losses": lambda a, i: f.cross_entropy(a, i, ignore_index=4),
    "norms": lambda x, v: f.layer_norm(x, (7,), v, v),
    "padding": lambda x: f.pad(f.pad(x, (3, 1), "reflect"), (1, -2), value=1.5),
    "products": lambda a, b, v: torch.addmm(v, a.T, b, beta=2),
    # The mean is nine standard deviations from any other result.
    "random": lambda long: (10 * torch.rand_like(long).mean()).round(),
    "reductions": lambda x: [x.var(1), x.argmax(-1), x.cumsum(1)],
    "resampling": lambda image: f.interpolate(image, (9, 3), mode="bilinear"),
    "scalars": lambda a: [torch._assert_async(a[0, 0] < 99), a + 1][1],
    "scatters": lambda a, b, i: a.index_add(0, i, b, alpha=2),
    "sorting": lambda a: a.sort()[0],
    "special": lambda unit: _packed([unit.lgamma(), unit.digamma(), unit.erfinv()]),
    "views": lambda a: torch.cat([a.flip(0), a.roll(2, 1)]).T.half(),
}


def inputs_of(function):
    torch.manual_seed(0)
    return [INPUTS[name]() for name in inspect.signature(function).parameters]
