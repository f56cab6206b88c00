"""Where each layer's bytes lie in the one static buffer.

A layer that is the last to read its input writes over it. It first moves the input up by its
`lead`, so that what it writes stays behind what it has yet to read.
"""

import dataclasses
import math

import numpy as np

from multiverse_jax.exporting.c.layers import Layer, Network

# A convolution works on so many positions at once.
POSITIONS = 4


@dataclasses.dataclass(frozen=True)
class Memory:
    """In bytes, which are multiples of 4.

    Attributes:
        outputs: Where each layer writes.
        patches: Where each convolution gathers its windows.
        leads: How far each layer that works in place moves its input.
    """

    size: int
    outputs: dict[Layer, int]
    patches: dict[Layer, int]
    leads: dict[Layer, int]


def planned(network: Network) -> Memory:
    layers = network.layers
    steps = [*layers, network.head]
    last_read = {x: time for time, layer in enumerate(steps) for x in (layer.input, layer.residual)}
    last_read[network.embedding.layer] = len(layers)

    # Layers that write over one another share a block, whose size differs from step to step.
    block_of, leads = dict[Layer, int](), dict[Layer, int]()
    blocks: list[np.ndarray] = []
    for time, layer in enumerate(layers):
        if layer.input and last_read[layer.input] == time:
            block_of[layer], leads[layer] = block_of[layer.input], _lead(layer)
            blocks[block_of[layer]][time] += leads[layer]
        else:
            block_of[layer] = len(blocks)
            blocks.append(np.zeros(len(steps), int))
        alive = blocks[block_of[layer]][time : last_read[layer] + 1]
        alive[:] = np.maximum(alive, _in_words(math.prod(layer.output_shape)))

    buffer = Blocks()
    order = sorted(range(len(blocks)), key=lambda block: -blocks[block].max())
    offsets = {block: buffer.place(blocks[block]) for block in order}
    patches = {
        layer: buffer.place(_patch_bytes(layer) * (np.arange(len(steps)) == time))
        for time, layer in enumerate(layers)
        if layer.kind == "convolve"
    }
    return Memory(buffer.size, {x: offsets[block_of[x]] for x in layers}, patches, leads)


class Blocks:
    """A buffer that is shared by blocks, each of which has a size at each step of a program."""

    def __init__(self) -> None:
        self.size = 0
        self._placed: list[tuple[int, np.ndarray]] = []

    def place(self, sizes: np.ndarray) -> int:
        """At the lowest offset that is free at each of its steps."""
        offset = 0
        while (free := self._end_of_overlaps(offset, sizes)) > offset:
            offset = free
        self._placed.append((offset, sizes))
        self.size = max(self.size, offset + int(sizes.max()))
        return offset

    def _end_of_overlaps(self, offset: int, sizes: np.ndarray) -> int:
        end = 0
        for start, other in self._placed:
            in_the_way = (sizes > 0) & (other > 0) & (start < offset + sizes)
            end = max(end, int((start + other[in_the_way]).max(initial=0)))
        return end


def _lead(layer: Layer) -> int:
    """The most by which the end of what is written passes the first byte that is still needed."""
    if layer.kind == "normalise":
        return 0
    (height, width, maps), (rows, columns, channels) = layer.output_shape, layer.input_shape
    row, column, down, across = np.indices((height, width, *layer.pool)).reshape(4, -1)
    y, x = row * layer.pool[0] + down, column * layer.pool[1] + across
    (top, _), (left, _) = layer.layout["padding"]
    first_row = np.clip(y * layer.layout["strides"][0] - top, 0, rows - 1)
    first_column = np.clip(x * layer.layout["strides"][1] - left, 0, columns - 1)
    read = (first_row * columns + first_column) * channels
    if layer.residual is layer.input:
        read = np.minimum(read, (y * layer.shape[1] + x) * maps)
    needed = np.minimum.accumulate(read[::-1])[::-1]
    group_start = np.arange(len(read)) // POSITIONS * POSITIONS
    return _in_words(int(np.max((row * width + column + 1) * maps - needed[group_start])))


def _patch_bytes(layer: Layer) -> int:
    """Two for each value, with an even number of channels."""
    channels = layer.input_shape[-1]
    return 2 * POSITIONS * math.prod(layer.window) * (channels + channels % 2)


def _in_words(size: int) -> int:
    return -(-size // 4) * 4
