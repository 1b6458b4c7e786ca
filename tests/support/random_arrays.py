"""Random NumPy functions, as source text, whose results do not depend on the order of a sum.

Each step is tried on the inputs as it is drawn, and is dropped if NumPy refuses it or if its values could depend on
rounding. So the results can be compared exactly.
"""

import math
import warnings

import numpy as np

DTYPES = ["f4", "f4", "f4", "f2", "f8", "i4", "i1", "u1", "i8", "u4", "i2", "u8", "?"]
SMALL = [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7]
_UNARY = ["-{}", "abs({})", "~{}", "np.floor({})", "np.square({})", "np.sign({})", "np.logical_not({})", "+{}"]
_BINARY = [f"({{}} {op} {{}})" for op in ["+", "+", "-", "*", "*", "/", "<", ">=", "==", "&", "|", "^", "//", "%"]]
_BINARY += ["np.maximum({}, {})", "np.minimum({}, {})", "np.logical_and({}, {})"]
_NUMBERS = ["0", "1", "2", "-3", "0.5", "1.0", "True", "np.float32(2)", "np.int8(3)", "np.float16(0.25)"]


class Inexact(Exception):
    pass


class RandomFunction:
    def __init__(self, random, sizes=SMALL, most=2000, dtypes=DTYPES, steps=10):
        self.random, self.most, self.dtypes, self.values, self.lines = random, most, dtypes, {}, []
        self.sizes = [random.choice(sizes) for _ in range(3)]
        self.inputs = [self._array(self._shape()) for _ in range(random.randint(1, 3))]
        self.values = {f"v{k}": x for k, x in enumerate(self.inputs)}
        kinds = [self._unary, self._where, self._cast, self._join, self._take, self._constant, self._update, self._loop]
        kinds += [self._binary] * 3 + [self._view, self._reduce, self._slice, self._product] * 2
        wanted = random.randint(1, steps)
        for _ in range(4 * wanted):
            if len(self.lines) < wanted:
                self._try(random.choice(kinds))
        names = list(self.values)
        results = [names[-1], *(random.choice(names) for _ in range(random.randint(0, 2)))]
        self.expected = [np.asarray(self.values[name]) for name in results]
        self.text = "\n    ".join([f"def f({', '.join(names[: len(self.inputs)])}):", *self.lines, "return"])
        self.text += f" [{', '.join(results)}]"

    def function(self, repeat):
        exec(self.text, scope := {"np": np, "repeat": repeat, "updated": updated, "pattern": pattern})
        return scope["f"]

    def __repr__(self):
        return f"{self.text}\n# of {[(x.dtype.name, x.shape) for x in self.inputs]}"

    def _try(self, kind):
        scope = {"np": np, "repeat": plain_repeat, "updated": updated, "pattern": pattern} | self.values
        try:
            with warnings.catch_warnings(action="error"):
                value = eval(text := kind(), scope)
        except (Inexact, TypeError, ValueError, IndexError, OverflowError, Warning):
            return
        if isinstance(value, np.ndarray | np.generic) and value.size <= self.most and np.isfinite(value).all():
            self.lines.append(f"v{len(self.values)} = {text}")
            self.values[f"v{len(self.values)}"] = value

    def _shape(self):
        shape = [
            self.random.choice([*self.sizes, *self.sizes, 1]) for _ in range(self.random.choice([0, 1, 2, 2, 2, 3]))
        ]
        while math.prod(shape) > self.most:
            shape.pop()
        return tuple(shape)

    def _array(self, shape):
        return pattern(shape, self.random.choice(self.dtypes), self.random.randint(0, 99))

    def _pick(self):
        """The name of a value, most often a recent one, and that value."""
        names = list(self.values)
        name = self.random.choice(names[-1:] * 2 + names[-2:] + names)
        return name, self.values[name]

    def _operand(self):
        return self.random.choice(_NUMBERS) if self.random.randint(0, 3) == 0 else self._pick()[0]

    def _axis(self, x):
        if not x.ndim:
            raise Inexact
        return self.random.randint(-x.ndim, x.ndim - 1)

    def _unary(self):
        return self.random.choice(_UNARY).format(self._pick()[0])

    def _binary(self):
        return self.random.choice(_BINARY).format(*self.random.sample([self._pick()[0], self._operand()], 2))

    def _where(self):
        return f"np.where({self._pick()[0]} > 1, {self._operand().replace('-', '')}, {self._pick()[0]})"

    def _cast(self):
        (name, x), dtype = self._pick(), np.dtype(self.random.choice(self.dtypes))
        if x.dtype.kind == "f" and dtype.kind in "iu" and ((abs(x) > 127) | (x < 0) & (dtype.kind == "u")).any():
            raise Inexact
        return f"{name}.astype('{dtype}')"

    def _constant(self):
        name, x = self._pick()
        shape = self.random.choice([x.shape, x.shape[1:]])
        options = [f"np.ones_like({name})", f"np.full_like({name}, 3)", f"({name} * np.ones({shape}, '{x.dtype}'))"]
        return self.random.choice([*options, f"({name} + pattern({shape}, '{x.dtype}', 1))"])

    def _view(self):
        name, x = self._pick()
        order = self.random.sample(range(x.ndim), x.ndim)
        options = [
            f"{name}.T",
            f"{name}.transpose({order})",
            f"{name}.reshape({[x.shape[axis] for axis in order]})",
            f"{name}.reshape(-1, {self.random.choice(self.sizes)})",
            f"{name}.ravel()",
            f"np.broadcast_to({name}, {(self.random.choice(self.sizes), *x.shape)})",
            f"{name}.diagonal({self.random.randint(-1, 1)})",
            f"np.lib.stride_tricks.sliding_window_view({name}, 2, {self.random.randint(-1, 0)})",
        ]
        return self.random.choice(options)

    def _index(self, x):
        items = [":", ":", "::-1", "1:", ":-1", "::2", "1::3", "-2::-2", "0", "-1", ":1", "None, :", "2:2"]
        chosen = [self.random.choice(items) for _ in range(self.random.randint(0, x.ndim))]
        chosen.insert(self.random.randint(0, len(chosen)), "...")
        return chosen

    def _slice(self):
        name, x = self._pick()
        return f"{name}[{', '.join(self._index(x))}]"

    def _take(self):
        (name, x), (other, _) = self._pick(), self._pick()
        index = self._index(x)
        index[self.random.randrange(len(index))] = self.random.choice(
            ["[0, -1, 0]", "np.array([[1], [0]])", f"({other} > 1).astype('i4') - 1"]
        )
        return f"{name}[{', '.join(index)}]"

    def _update(self):
        name, x = self._pick()
        index, other = f"np.s_[{', '.join(self._index(x))}]", self._pick()[0]
        value = self.random.choice(["1", f"{name}[{index}] * {name}[{index}]", f"({other} > 0)"])
        return f"updated({name}, {index}, {value}, add={self.random.choice([False, True])})"

    def _join(self):
        (name, x), (other, _) = self._pick(), self._pick()
        axis = self._axis(x)
        options = [f"np.concatenate([{name}, {other}], {axis})", f"np.stack([{other}, {name}], {axis})"]
        return self.random.choice([*options, f"np.roll({name}, 2, {axis})", f"np.pad({name}, 1)"])

    def _loop(self):
        (name, _), (other, _) = self._pick(), self._pick()
        body = self.random.choice(
            [f"np.where({other} > 0, s + s, s)", "np.flip(s) * s", "s.T", f"s * ({other} > 0).any()"]
        )
        return f"repeat({self.random.randint(0, 3)}, lambda s: {body}, {name})"

    def _reduce(self):
        name, x = self._pick()
        op = self.random.choice(["sum", "sum", "sum", "max", "min", "any", "all", "prod", "argmax", "argmin"])
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(0, x.ndim)))
        axis = self.random.choice([None, axes, *([self._axis(x)] * 3 if x.ndim else [])])
        if x.dtype.kind == "f" and op == "prod":
            raise Inexact
        if op == "sum":
            _require_exact(x.dtype, lambda x: x.sum(axis), x)
        return f"{name}.{op}({axis}, keepdims={self.random.choice([False, True])})"

    def _product(self):
        (a, x), (b, y) = self._pick(), self._pick()
        form = self.random.choice(
            [
                "{} @ {}",
                "{} @ {}.T",
                "{}.T @ {}",
                "({}[..., None] * {}).sum(-2)",
                "({} * {}).sum(0)",
                "({} * {}).sum(-1)",
                "np.einsum('ij,kj->ki', {}, {})",
                "np.tensordot({}, {}, (0, 0))",
            ]
        )
        if x.size * y.size > 200 * self.most**1.5 or ("None" in form and x.size * y.size > 400 * self.most):
            raise Inexact
        _require_exact(np.result_type(x, y), lambda x, y: eval(form.format("x", "y")), x, y)
        return form.format(a, b)


def _require_exact(dtype, function, *operands):
    """Every partial sum is a small multiple of a sixteenth."""
    if dtype.kind == "f":
        quarters = [abs(4 * np.asarray(x, np.float64)) for x in operands]
        if any((x % 1).any() for x in quarters) or (function(*quarters) >= 2 ** np.finfo(dtype).nmant).any():
            raise Inexact


def pattern(shape, dtype, seed):
    values = np.random.default_rng(seed).integers(0 if np.dtype(dtype).kind in "ub" else -4, 5, shape)
    return np.asarray(values > 1 if np.dtype(dtype).kind == "b" else values, dtype)


def updated(x, index, value, add):
    x = x[None].copy()[0, ...]
    if add:
        x[index] += value
    else:
        x[index] = value
    return x


def plain_repeat(n, body, state):
    for _ in range(n):
        after = body(state)
        if (after.shape, after.dtype) != (state.shape, state.dtype):
            raise Inexact
        state = after
    if (body(state).shape, body(state).dtype) != (state.shape, state.dtype):
        raise Inexact
    return state
