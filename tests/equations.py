"""Both papers' equations and their derivatives in plain float64 NumPy."""

import itertools

import numpy as np


def windows(x, size):
    """(N, H, W, C) to (N, H, W, size, size, C), padded as a "same" convolution is."""
    before, after = (size - 1) // 2, size // 2
    padded = np.pad(x, [(0, 0), (before, after), (before, after), (0, 0)])
    view = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))
    return np.moveaxis(view, 3, -1)


def convolve(x, kernel):
    return np.einsum("nhwijc,ijcm->nhwm", windows(x, len(kernel)), kernel)


def softmax(logits):
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def cross_entropy(logits, labels):
    """The mean loss and its gradient."""
    probabilities, truth = softmax(logits), np.eye(logits.shape[-1])[labels]
    return -np.log((probabilities * truth).sum(-1)).mean(), (probabilities - truth) / len(labels)


def penalty(kernel, copy=None):
    """Eq. 3's second term, or Eq. 6's for a sampled copy, and its gradient."""
    columns = kernel.reshape(len(kernel), -1, kernel.shape[-1])
    total, gradient = 0.0, np.zeros_like(columns)
    for t, s in itertools.combinations(range(len(kernel)), 2):
        for j in range(kernel.shape[-1]) if copy in (None, t, s) else ():
            product = columns[t, :, j] @ columns[s, :, j]
            total += abs(product)
            gradient[t, :, j] += np.sign(product) * columns[s, :, j]
            gradient[s, :, j] += np.sign(product) * columns[t, :, j]
    return total, gradient.reshape(kernel.shape)


def recursive_net(images, labels, stem, stack, head, pool):
    """Section 2.1 of Eigen et al. Each layer is a (kernel, bias); `stack` has one for each depth.

    Returns the logits, the loss, and the gradients of stem, stack and head in the same form.
    """
    first = np.maximum(0, stem[1] + convolve(images, stem[0]))
    count, height, width, maps = first.shape
    rows, columns = height // pool, width // pool
    tiles = first[:, : rows * pool, : columns * pool].reshape(
        count, rows, pool, columns, pool, maps
    )
    hidden = [tiles.max(axis=(2, 4))]
    for kernel, bias in stack:
        hidden.append(np.maximum(0, bias + convolve(hidden[-1], kernel)))
    norms = np.maximum(np.linalg.norm(hidden[-1], axis=-1, keepdims=True), 1e-300)
    unit = hidden[-1] / norms
    logits = unit.reshape(count, -1) @ head[0] + head[1]
    loss, d_logits = cross_entropy(logits, labels)

    d_head = unit.reshape(count, -1).T @ d_logits, d_logits.sum(0)
    d_unit = (d_logits @ head[0].T).reshape(unit.shape)
    d_hidden = (d_unit - unit * (d_unit * unit).sum(-1, keepdims=True)) / norms
    d_stack = []
    for depth in reversed(range(len(stack))):
        d_sum = np.where(hidden[depth + 1] > 0, d_hidden, 0)
        d_stack.insert(0, _layer_gradient(hidden[depth], d_sum, 3))
        d_hidden = convolve(d_sum, stack[depth][0][::-1, ::-1].swapaxes(2, 3))
    winners = (tiles == hidden[0][:, :, None, :, None]) & (tiles > 0)
    d_first = np.zeros_like(first)
    d_tiles = winners * d_hidden[:, :, None, :, None]
    d_first[:, : rows * pool, : columns * pool] = d_tiles.reshape(count, rows * pool, -1, maps)
    return logits, loss, (_layer_gradient(images, d_first, len(stem[0])), d_stack, d_head)


def _layer_gradient(inputs, d_sum, size):
    return np.einsum("nhwijc,nhwm->ijcm", windows(inputs, size), d_sum), d_sum.sum((0, 1, 2))


def classifier_gradients(params, images, labels, layers, pool, path):
    """`recursive_net` on a classifier's parameter tree, along `path` = (stem, stack, head) copies.

    Returns the logits, the loss and a tree of gradients.
    """
    layer_params = params["trunk"]["stem"], params["trunk"]["stack"], params["head"]
    tied = layer_params[1]["kernel"].ndim == 5
    depths = [(path[1],) if tied else (depth, path[1]) for depth in range(layers)]
    places = [(0, (path[0],)), *((1, index) for index in depths), (2, (path[2],))]
    stem, *stack, head = [
        (layer_params[layer]["kernel"][index], layer_params[layer]["bias"][index])
        for layer, index in places
    ]
    logits, loss, (d_stem, d_stack, d_head) = recursive_net(images, labels, stem, stack, head, pool)
    totals = [{name: np.zeros_like(value) for name, value in p.items()} for p in layer_params]
    for (layer, index), (kernel, bias) in zip(places, [d_stem, *d_stack, d_head], strict=True):
        totals[layer]["kernel"][index] += kernel
        totals[layer]["bias"][index] += bias
    return logits, loss, {"trunk": {"stem": totals[0], "stack": totals[1]}, "head": totals[2]}
