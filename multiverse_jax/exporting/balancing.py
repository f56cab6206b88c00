"""Evening out the ranges of a layer's maps before int8, which changes no result in float.

All maps of an int8 value share its 256 levels. In a pretrained MobileNet some span a hundred times
as much as others, which are then left with one or two. So each map is divided by a factor that
grows with its range, and the kernels that read it are multiplied by that factor.
"""

import collections
from collections.abc import Callable

import numpy as np

from multiverse_jax.exporting.graph import WITH_KERNEL, Graph, Node, ordered
from multiverse_jax.exporting.kernels import by_weight, is_float, tied_layers
from multiverse_jax.exporting.program import Results
from multiverse_jax.exporting.ranges import has_ranges

# Runs a graph in float on typical images.
Runner = Callable[[Graph], Results]

# At 1 all maps would get one range, and the kernels that read them would be the uneven ones.
_EVENNESS = 0.75
# A map that the images hardly stir may be stirred by others, so it is not stretched without limit.
_MOST_STRETCH = 100
_MOST_IMAGES = 100
# A positive factor on each map of their input comes out as the same factor.
_PASS_FACTORS = ("relu", "leaky_relu", "max_pool", "average_pool", "mean", "mul")
# Their inputs and their output all have the same factors.
_SHARE_FACTORS = ("add", "relu", "max_pool")


def balanced(graph: Graph, run: Runner) -> Graph:
    """Each kernel also gets its `input_means`, by which its bias can make up for its rounding."""
    sources = _sources(graph)
    reach, means = _measured(graph, sources, run)
    # The true value of each node is that of its replacement times its factors.
    new, factors = dict[Node, Node](), collections.defaultdict[Node, np.ndarray](lambda: np.ones(1))
    for node in ordered(graph):
        result = node.on(*(new[x] for x in node.inputs))
        if node.op in WITH_KERNEL:
            (x,) = node.inputs
            result = _reading(result, factors[x]).having(input_means=means[x] / factors[x])
            if node in sources and (widest := reach[node].max()) > 0:
                shares = np.maximum(reach[node] / widest, 1 / _MOST_STRETCH)
                own = factors[node] = shares**_EVENNESS
                result = result.having(scale=node["scale"] / own, bias=node["bias"] / own)
        elif node.op == "hard_swish" and len(given := factors[node.inputs[0]]) > 1:
            result, factors[node] = _six_hard_swishes(result.inputs[0], given), given / 6
        elif node.op == "add":
            factors[node] = factors[node.inputs[0]]
        elif node.op in _PASS_FACTORS:
            for x in node.inputs:
                factors[node] = factors[node] * factors[x]
        new[node] = result.having(**node.seen_times(1 / factors[node]))
    return {name: new[node] for name, node in graph.items()}


def few_of(images: np.ndarray) -> np.ndarray:
    """Enough to balance on, from all over `images`, which may be in the order of their classes."""
    return images[:: -(-len(images) // _MOST_IMAGES)]


def _sources(graph: Graph) -> dict[Node, list[Node]]:
    """The layers whose factors all end up in kernels, each with the values that decide them.

    Layers whose outputs are added up, as along a chain of residual blocks, share their factors.
    A tied kernel can neither give nor take any, since its uses would no longer be equal.
    """
    nodes, tied = ordered(graph), tied_layers(graph)
    readers = collections.defaultdict[Node, list[Node]](list)
    group_of = {node: [node] for node in nodes}
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)
            if node.op in _SHARE_FACTORS and group_of[x] is not group_of[node]:
                joined = group_of[x] + group_of[node]
                group_of |= dict.fromkeys(joined, joined)

    def takes_factors(reader: Node, x: Node) -> bool:
        if reader.op in WITH_KERNEL:
            return reader not in tied
        # A hard swish passes them at the cost of another operator, which float has no need of.
        passes = reader.op in _PASS_FACTORS or (reader.op == "hard_swish" and not is_float(x))
        if reader.op == "add":
            passes = all(y in free and _can_share(y, tied) for y in group_of[reader])
        return passes and reader.shape[-1] == x.shape[-1] and reader in free

    free = set(nodes) - set(graph.values())
    while stuck := {x for x in free if not all(takes_factors(y, x) for y in readers[x])}:
        free -= stuck
    # A ReLU is done before the rounding, so what it cuts off takes up no levels.
    rounded = {x for x in nodes if x.op != "max_pool" and [y.op for y in readers[x]] != ["relu"]}
    layers = (x for x in nodes if x.op == "conv" and x in free and x not in tied)
    return {layer: [x for x in group_of[layer] if x in rounded] for layer in layers}


def _can_share(node: Node, tied: set[Node]) -> bool:
    return node.op in ("conv", *_SHARE_FACTORS) and node not in tied


def _measured(
    graph: Graph, sources: dict[Node, list[Node]], run: Runner
) -> tuple[dict[Node, np.ndarray], dict[Node, np.ndarray]]:
    """For each map: the largest size of each source's values, and the mean of a kernel's input."""

    def over_positions(op: str, x: Node) -> Node:
        if len(x.shape) == 2:
            return x
        return Node(op, (x,), (1, 1, 1, x.shape[-1]), {"axes": (1, 2)}).reshaped((1, x.shape[-1]))

    read = list(dict.fromkeys(x.inputs[0] for x in ordered(graph) if x.op in WITH_KERNEL))
    values = list(dict.fromkeys(x for group in sources.values() for x in group))
    if has_ranges(graph):
        sizes = {x: np.abs(x["seen"]).max(axis=0) for x in values}
        means = {x: x["seen"][2] for x in read}
    else:
        watched = {f"mean{i}": over_positions("mean", x) for i, x in enumerate(read)}
        for i, x in enumerate(values):
            watched[f"square{i}"] = over_positions("largest", x.then("square"))
        results = run(watched)
        sizes = {x: np.sqrt(results[f"square{i}"].max(axis=0)) for i, x in enumerate(values)}
        means = {x: results[f"mean{i}"].mean(axis=0) for i, x in enumerate(read)}
    reach = {layer: np.max([sizes[x] for x in group], axis=0) for layer, group in sources.items()}
    return reach, means


def _reading(layer: Node, factors: np.ndarray) -> Node:
    """The layer, for an input whose maps were divided by `factors`."""
    if (factors == 1).all():
        return layer
    return layer.having(kernel=(layer["kernel"] * by_weight(layer, factors)).astype(np.float32))


def _six_hard_swishes(x: Node, factors: np.ndarray) -> Node:
    """x × relu6(true x + 3), with a 1×1 depthwise convolution to give the true x back."""
    maps = len(factors)
    weights = {"scale": np.ones(maps), "bias": np.full(maps, 3.0)}
    layout = {"strides": (1, 1), "padding": ((0, 0), (0, 0)), "dilation": (1, 1), "groups": maps}
    kernel = factors.reshape(1, 1, 1, maps).astype(np.float32)
    return x.then("mul", x.then("conv", kernel=kernel, **weights, **layout).then("relu6"))
