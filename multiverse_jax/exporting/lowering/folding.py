"""Folding biases, batch norms and other fixed scales into the layers before them."""

import math

import numpy as np

from multiverse_jax.exporting.graph import WITH_KERNEL, Graph, Node, Readers, rewritten

_ARITHMETIC = ("add", "sub", "mul", "div")
_RISING = ("relu", "relu6")


def folded(graph: Graph) -> Graph:
    before = None
    while graph != before:
        before = graph
        for rule in (_as_affine, _fold_affine, _rectify_before_pooling, _divide_by_roots):
            graph = rewritten(graph, rule)
    return graph


def _as_affine(node: Node, readers: Readers) -> Node | None:
    """Arithmetic with one number, or with one for each channel."""
    if node.op == "mul" and node.inputs[0] is node.inputs[1]:
        return node.inputs[0].then("square")
    if node.op not in (*_ARITHMETIC, "maximum"):
        return None
    first, second = node.inputs
    x, other = (second, first) if first.op == "constant" else (first, second)
    if other.op != "constant" or x.shape != node.shape or math.prod(other.shape[:-1]) > 1:
        return None
    value = other["value"].astype(np.float64)
    match node.op:
        case "add":
            return x.affine(bias=value)
        case "sub":
            return x.affine(bias=-value) if x is first else x.affine(-1, value)
        case "mul":
            return x.affine(value)
        case "div" if x is first:
            return x.affine(1 / value)
        case "maximum" if np.isneginf(value).all():
            return x
    return None


def _fold_affine(node: Node, readers: Readers) -> Node | None:
    if node.op != "affine" or readers[x := node.inputs[0]] != 1:
        return None
    scale, bias = node["scale"], node["bias"]
    if x.op == "affine":
        return x.inputs[0].affine(x["scale"] * scale, x["bias"] * scale + bias)
    if x.op in WITH_KERNEL:
        return x.having(scale=x["scale"] * scale, bias=x["bias"] * scale + bias)
    if x.op == "sum" and len(scale) == 1:
        count = math.prod(x.inputs[0].shape) // math.prod(x.shape)
        if math.isclose(scale.item() * count, 1):
            return Node("mean", x.inputs, x.shape, x.attributes).affine(bias=bias)
    if len(x.inputs) != 1 or readers[below := x.inputs[0]] != 1:
        return None
    same_channels = len(scale) == 1 or below.shape[-1] == x.shape[-1]
    if x.op == "reshape" and same_channels and below.op in (*WITH_KERNEL, "affine", "sum"):
        return below.affine(scale, bias).reshaped(x.shape)
    # A negative scale would turn the maximum into a minimum, so its sign stays behind.
    sign = np.where(scale < 0, -1, 1)
    if x.op == "max_pool" and below.op in (*WITH_KERNEL, "affine"):
        moved = below.affine(sign * scale, sign * bias)
        return None if moved is below else x.on(moved).affine(sign)
    return None


def _rectify_before_pooling(node: Node, readers: Readers) -> Node | None:
    """There a runtime fuses it with the convolution, and int8 spends no levels below zero."""
    if node.op in _RISING and (pool := node.inputs[0]).op == "max_pool" and readers[pool] == 1:
        return pool.on(pool.inputs[0].then(node.op))
    return None


def _divide_by_roots(node: Node, readers: Readers) -> Node | None:
    """x × (scale / √v) as (x / √v) × scale. Outside quantisers would take 1 / √v to 8 bits."""
    if node.op != "mul":
        return None
    for x, factor in (node.inputs, node.inputs[::-1]):
        if x.op == "constant":
            continue
        if factor.op == "rsqrt":
            return x.then("div", factor.inputs[0].then("sqrt"))
        if factor.op == "mul" and [y.op for y in factor.inputs] == ["rsqrt", "constant"]:
            return x.then("mul", factor.inputs[0]).then("mul", factor.inputs[1])
    return None
