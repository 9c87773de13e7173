"""The pattern of each rewrite that only GPUs get, and its near misses. See graph_pieces.py.

Its kernels are those that a run must have, in any order and beside copies.
"""

import numpy as np

from graph_pieces import Piece

GPU_PIECES = {}


def piece(rewrites, kernels):
    def add(build):
        GPU_PIECES[build.__name__] = Piece(
            build, rewrites.split(), kernels.split(", "), False, False
        )
        return build

    return add


@piece("fuse_deformable_attention", "map, deformable attention")
def deformable_attention(g, x):
    heads, queries = 2, g.h * g.w
    values = g.Transpose(g.Reshape(x, [0, g.c, -1]), perm=[0, 2, 1])
    values = g.Reshape(g.Tanh(values), [0, queries, heads, -1])
    pictures = g.Reshape(g.Transpose(values, perm=[0, 2, 3, 1]), [-1, g.c // heads, g.h, g.w])
    grid = g.Reshape(g.Slice(values, [0], [6], [3]), [0, queries, heads, 3, 2])
    grid = g.Reshape(g.Transpose(grid, perm=[0, 2, 1, 3, 4]), [-1, queries, 3, 2])
    weights = g.Softmax(g.Slice(values, [6], [9], [3]))
    weights = g.Transpose(weights, perm=g.unless("order", [0, 2, 1, 3], [0, 1, 2, 3]))
    samples = g.GridSample(pictures, grid, align_corners=g.unless("corners", 0, 1))
    sums = g.ReduceSum(g.times(samples, g.Reshape(weights, [-1, 1, queries, 3])), [3], keepdims=0)
    return g.Reshape(g.Reshape(sums, [-1, g.c, queries]), [0, g.c, g.h, g.w])


@piece("hoist_activation", "conv, conv")
def activated_parts(g, x):
    parts = [g.conv(x, side, outputs=g.c // 2) for side in (1, 3)]
    parts[0] = g.unless("other activation", parts[0], g.Tanh(parts[0]))
    return g.Sigmoid(g.Concat(*parts, axis=1))


@piece("distribute_over_concat", "map, map")
def scaled_corners(g, x):
    low, high = g.Split(x, axis=1, num_outputs=2, outputs=2)
    low, high = g.Sub(1.0, low), g.plus(high, 2.0)
    both = g.Concat(g.plus(low, high), g.Sub(high, low), axis=1)
    return g.times(both, g.positive(g.unless("factor's shape", 1, g.c), 1, g.w))


@piece("sink_reshape add_across_transpose", "linear")
def sequence_first_layer(g, x):
    rows = g.Reshape(x, [0, -1, g.w])
    product = g.linear(g.Reshape(g.Transpose(rows, perm=[1, 0, 2]), [-1, g.w]))
    back = g.Transpose(g.Reshape(product, [g.c * g.h, -1, g.w]), perm=[1, 0, 2])
    return g.Reshape(g.unless("function", g.plus, g.times)(rows, back), g.Shape(x))


@piece("pad_in_pool", "conv, pool")
def padded_pool(g, x):
    x = g.unless("sign", g.Relu, g.Tanh)(g.conv(x))
    padded = g.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1], g.unless("filling", 0.0, 0.5))
    return g.MaxPool(padded, kernel_shape=[2, 2])


@piece("fuse_max_pools", "max pool series, conv")
def pools_in_a_row(g, x):
    first = g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    second = g.MaxPool(first, kernel_shape=[3, 3], pads=g.unless("centre", [1] * 4, [0, 1, 2, 1]))
    return g.conv(g.Concat(first, second, axis=1), inputs=2 * g.c)


@piece("fuse_softmax_average", "softmax average, map")
def expected_bin(g, x):
    bins = np.linspace(0, 1, g.c).reshape(1, g.c, 1, 1)
    return g.times(x, g.Conv(g.Softmax(x, axis=g.unless("axis", 1, 2)), bins))
