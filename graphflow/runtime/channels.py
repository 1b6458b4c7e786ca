"""The host's end of streams and remote buffers. To the interpreter, each is an array of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from graphflow.dtypes import cast_within_kind, refuse_masked
from graphflow.errors import GraphError
from graphflow.graph.streams import Channel, InputStream, RemoteBuffer
from graphflow.regions.arrays import Array
from graphflow.regions.buffers import address_of
from graphflow.runtime.interpreter import ADDRESS, CHANNEL_WORDS, CURSOR, ROW_BYTES, ROWS


class HostChannel:
    def __init__(self, channel: Channel, *, here: bool = True) -> None:
        """A remote buffer that is not `here` is on another rank."""
        self.channel = channel
        self.words = np.zeros(CHANNEL_WORDS, np.int64)
        self.rows: Array | None = None
        self.callback: Callable[..., Any] | None = None
        if here and isinstance(channel, RemoteBuffer):
            self._use(np.zeros((channel.rows, *channel.shape), channel.dtype))

    def connect(self, peer: Any) -> None:
        channel = self.channel
        if not callable(peer):
            peer = self._whole_transfers(peer)
            if peer.dtype == channel.dtype and peer.flags.c_contiguous:
                self.callback = None
                self._use(peer.reshape(peer.size // channel.size if channel.size else 1, *channel.shape))
                return
            peer = self._by_callback(peer)
        self.callback = peer
        self._use(np.zeros((1, *channel.shape), channel.dtype))

    def serve(self) -> None:
        """Calls the callback: before a transfer from the host, or after one to it."""
        assert self.callback is not None and self.rows is not None
        channel, rows = self.channel, self.rows
        if not isinstance(channel, InputStream):
            self.callback(rows[0, ...].copy())
            return
        values = cast_within_kind(self.callback(), channel.dtype, channel)
        if values.size != channel.size or (values.ndim > 1 and values.squeeze().shape != rows[0].squeeze().shape):
            raise GraphError(f"{channel} has shape {channel.shape}, and its callback returned shape {values.shape}.")
        rows[0] = values.reshape(channel.shape)

    def _use(self, rows: Array) -> None:
        self.rows = rows
        row_bytes = self.channel.size * self.channel.dtype.itemsize
        self.words[[ADDRESS, ROWS, ROW_BYTES, CURSOR]] = address_of(rows), len(rows), row_bytes, 0

    def _whole_transfers(self, peer: Any) -> Array:
        channel = self.channel
        if isinstance(peer, Iterator):
            raise GraphError(f"{channel} takes an array or a function. For an iterator, pass its __next__.")
        if isinstance(channel, InputStream):
            converted = cast_within_kind(peer, channel.dtype, channel)
            peer = peer if isinstance(peer, np.ndarray) else converted
        elif not isinstance(peer, np.ndarray) or not peer.flags.writeable:
            raise GraphError(f"{channel} needs a writable NumPy array or a function to deliver to, not {peer!r}.")
        elif peer.dtype != channel.dtype and not np.can_cast(channel.dtype, peer.dtype):
            raise GraphError(f"{channel} delivers {channel.dtype} values, which a {peer.dtype} array cannot hold.")
        refuse_masked(peer, channel)
        if channel.size and (not peer.size or peer.size % channel.size):
            raise GraphError(
                f"{channel} moves {channel.size:,} elements at a time, and an array of shape {peer.shape} does not "
                "hold a whole number of such transfers."
            )
        # A plain view of the same memory, since an np.matrix cannot have more than two axes.
        return np.asarray(peer)

    def _by_callback(self, array: Array) -> Callable[..., Any]:
        """Serves an array that is strided or of another dtype. Like any other, it is used live and not copied."""
        size = self.channel.size
        spans = (slice(at % max(array.size, 1), at % max(array.size, 1) + size) for at in count(0, size))
        if isinstance(self.channel, InputStream):
            return lambda: array.flat[next(spans)]
        return lambda values: array.flat.__setitem__(next(spans), values.ravel())
