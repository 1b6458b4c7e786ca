"""Random views, each beside a NumPy array of byte numbers that went through the same steps."""

import math
from dataclasses import dataclass

import numpy as np

import graphflow as gf

#: Byte b of the variable at position v of its graph is numbered v * SPAN + b.
SPAN = 1 << 20


@dataclass(eq=False)
class Twin:
    tensor: gf.Tensor
    #: The tensor's shape, and then an axis for the bytes of an element.
    ids: np.ndarray

    @staticmethod
    def of(tensor, position):
        """For a whole variable."""
        itemsize = tensor.dtype.itemsize
        return Twin(tensor, position * SPAN + np.arange(tensor.size * itemsize).reshape(*tensor.shape, itemsize))

    @property
    def shape(self):
        return self.ids.shape[:-1]

    @property
    def size(self):
        return math.prod(self.shape)

    def apply(self, on_tensor, on_array=None):
        layers = [np.asarray((on_array or on_tensor)(self.ids[..., byte])) for byte in range(self.ids.shape[-1])]
        twin = Twin(on_tensor(self.tensor), np.stack(layers, axis=-1))
        assert twin.tensor.shape == twin.shape
        return twin

    def __getitem__(self, index):
        return self.apply(lambda t: t[index])

    def reshape(self, *shape):
        return self.apply(lambda t: t.reshape(shape))

    def flatten(self):
        return self.reshape(self.size)

    def view(self, dtype):
        tensor = self.tensor.view(dtype)
        return Twin(tensor, self.ids.reshape(*tensor.shape, tensor.dtype.itemsize))

    def broadcast_to(self, shape):
        return self.apply(lambda t: t.broadcast_to(shape), lambda a: np.broadcast_to(a, shape))


def concat(twins, axis=0):
    return Twin(gf.concat([twin.tensor for twin in twins], axis), np.concatenate([twin.ids for twin in twins], axis))


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 2)):
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [1]))
        size //= shape[-1]
    return (*shape, size)


def random_slice(rng, length):
    start, stop = sorted([rng.randint(0, length // 2), rng.randint(length // 2, length)])
    step = rng.choice([1, 1, 1, 2, 3, -1, -2])
    return slice(start, stop, step) if step > 0 else slice(stop, start - 1 if start else None, step)


def random_view(rng, twin, *, repeats=True, others=(), steps=4):
    """Without `repeats`, no element appears twice."""
    for _ in range(rng.randint(0, steps)):
        twin = _step(rng, twin, repeats, others)
    return twin


def _step(rng, twin, repeats, others):
    shape = twin.shape
    if not shape or not twin.size:
        return twin.flatten()
    axis = rng.randrange(len(shape))
    before, length = (slice(None),) * axis, shape[axis]
    kind = rng.choice(["slice", "slice", "reshape", "transpose", "pick", "rejoin", "bytes", "row", "repeat", "join"])
    if kind == "reshape":
        return twin.reshape(*random_shape(rng, twin.size))
    if kind == "transpose":
        order = rng.sample(range(len(shape)), len(shape))
        return twin.apply(lambda t: t.transpose(order))
    if kind == "pick":
        count = rng.randint(1, length)
        picks = [rng.randrange(-length, length) for _ in range(count)] if repeats else rng.sample(range(length), count)
        return twin[(*before, np.array(picks))]
    if kind == "rejoin":
        cut = rng.randint(0, length)
        return concat([twin[(*before, slice(cut, None))], twin[(*before, slice(cut))]], axis)
    if kind == "bytes":
        return twin.view(np.uint8)[..., ::-1].view(twin.tensor.dtype)
    if kind == "row":
        return twin[(*before, rng.randrange(length), None)]
    if kind == "repeat" and repeats and twin.size < 100:
        return twin.broadcast_to((2, *shape))
    if kind == "join" and others and twin.size < 100:
        return concat([twin.flatten(), random_view(rng, rng.choice(others), steps=2).flatten()])
    return twin[(*before, random_slice(rng, length))]
