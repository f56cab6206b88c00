"""Small functions of images that use the layers which people's own trunks have."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.exporting.lowering import lower


def varied_images(shape):
    """They differ in brightness and colour too, so that a mean over positions tells them apart."""
    random = np.random.default_rng(0)
    noise, colours = random.uniform(0, 128, (24, *shape)), random.uniform(0, 127, (24, 1, 1, 3))
    return (noise + colours).astype(np.uint8)


SHAPE = (9, 10, 3)
IMAGES = varied_images(SHAPE)


def conv(x, maps=4, size=3, **options):
    return nn.Conv(maps, (size, size), **options)(x)


def norm(x):
    return nn.BatchNorm(use_running_average=True)(x)


def grouped(x):
    x = conv(conv(x, 6), 4, feature_group_count=2, kernel_dilation=(2, 1))
    x = conv(x, 8, feature_group_count=4, strides=(1, 2), kernel_dilation=(1, 2))
    return conv(x, 8, 5, feature_group_count=8, strides=2)


def paddings(x):
    x = conv(conv(x, padding="CIRCULAR"), size=5, padding="REFLECT")
    x = conv(conv(x, padding="VALID"), size=2)
    x = conv(x, strides=2, padding=((2, 0), (1, 1)))
    x = jnp.pad(x, [(0, 0), (2, 1), (0, 3), (0, 0)], mode="edge")
    return jnp.pad(x, [(0, 0), (1, 0), (0, 2), (0, 1)], constant_values=0.5)


def pools(x):
    x = nn.max_pool(conv(x), (3, 2), (1, 1), ((2, 1), (1, 0)))
    x = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
    x = nn.avg_pool(x, (2, 3), (2, 1), "SAME")
    x = nn.relu(norm(nn.max_pool(conv(x, 6), (3, 3), (2, 2), "SAME")))
    return jnp.concatenate([x.mean((1, 2)), x.max((1, 2))], axis=-1)


def activations(x):
    x = conv(x) * 3
    exact = nn.gelu(x, approximate=False)
    smooth = nn.gelu, nn.sigmoid, nn.tanh, nn.silu
    bent = nn.relu, nn.relu6, nn.hard_swish, nn.hard_sigmoid, nn.leaky_relu
    return jnp.concatenate([exact, jnp.clip(x, -1, 2), *(f(x) for f in (*smooth, *bent))], -1)


def mobile(x):
    x = nn.hard_swish(norm(conv(x, 8, strides=2, use_bias=False)))
    y = nn.relu6(norm(conv(x, 16, 1)))
    y = nn.hard_swish(norm(conv(y, 16, feature_group_count=16)))
    gate = nn.relu(conv(y.mean((1, 2), keepdims=True), 8, 1))
    y = y * nn.hard_sigmoid(conv(gate, 16, 1))
    y = y * nn.sigmoid(nn.Dense(16)(y.mean((1, 2))))[:, None, None]
    x = jnp.concatenate([x + norm(conv(y, 8, 1)), nn.relu6(x)], -1)
    return nn.relu(norm(nn.Dense(6)(x.mean((1, 2)))))


def normalised(x):
    x = nn.LayerNorm()(conv(x, 8))
    x = x + nn.Dense(8)(nn.gelu(nn.Dense(12)(x)))
    x = nn.GroupNorm(2)(conv(nn.RMSNorm()(x), 8))
    return nn.LayerNorm(use_fast_variance=False)(x.mean((1, 2)))


def flattened(x):
    x = nn.Dropout(0.5, deterministic=True)(nn.relu(conv(x)))
    left, right = jnp.split(x[:, 1:8:2], 2, axis=-1)
    x = nn.relu(norm(nn.relu(nn.Dense(7)((left * right).reshape(len(x), -1)))))
    return nn.softmax(x)


def tied(x):
    x, layer = conv(x, 32), nn.Conv(32, (3, 3))
    for _ in range(4):
        x = nn.relu(x + norm(layer(x)))
    return x.mean((1, 2))


NETWORKS = (grouped, paddings, pools, activations, mobile, normalised, flattened, tied)


def drawn(path, leaf, random):
    """Scales of both signs, and one of zero, as training with weight decay leaves them."""
    name = path[-1].key
    if name == "kernel":
        values = random.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape)
    elif name in ("scale", "var"):
        values = random.uniform(0.6, 1.4, leaf.shape)
        values[:2] *= (-1, 0) if name == "scale" else (1, 1)
    else:
        values = random.normal(0, 0.2, leaf.shape)
    return values.astype(np.float32)


def graph_and_function(network):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, images):
            y = network((images.astype("float32") - 128) / 64)
            return {"y": y.reshape(y.shape[0], -1)}

    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: Network().init(jax.random.key(0), IMAGES))
    variables = jax.tree.map_with_path(lambda path, leaf: drawn(path, leaf, random), shapes)

    def function(images):
        return Network().apply(variables, images)

    return lower(function, SHAPE), function
