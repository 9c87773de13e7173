"""The operators of the benchmark's networks, in PyTorch. Each takes attributes and then inputs."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Attributes = dict[str, Any]

# The inputs that PyTorch takes as numbers or lists. They must not depend on the network's input.
LISTED_INPUTS = {
    "Clip": (1, 2),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Pad": (1, 2),
    "Range": (0, 1, 2),
    "ReduceMax": (1,),
    "ReduceMean": (1,),
    "ReduceSum": (1,),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unsqueeze": (1,),
}
TYPES = {1: torch.float32, 6: torch.int32, 7: torch.int64, 9: torch.bool}


def padded(a: Attributes, x: Any, value: float) -> tuple[Any, list[int]]:
    """The input, and the padding that is left for an operator that pads both sides alike."""
    top, left, bottom, right = a.get("pads", [0] * 4)
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, (left, right, top, bottom), value=value), [0, 0]


def conv(a: Attributes, x: Any, w: Any, bias: Any = None) -> Any:
    x, pads = padded(a, x, 0)
    strides, dilations = a.get("strides", 1), a.get("dilations", 1)
    return functional.conv2d(x, w, bias, strides, pads, dilations, a.get("group", 1))


def max_pool(a: Attributes, x: Any) -> Any:
    x, pads = padded(a, x, -math.inf)
    ceil = bool(a.get("ceil_mode"))
    return functional.max_pool2d(x, a["kernel_shape"], a.get("strides", 1), pads, ceil_mode=ceil)


def pad(a: Attributes, x: Any, pads: list[int], value: float | None = None) -> Any:
    sides = [pads[axis + end] for axis in reversed(range(x.ndim)) for end in (0, x.ndim)]
    return functional.pad(x, sides, value=value)


def resize(a: Attributes, x: Any, roi: Any, scales: Any, sizes: Any = None) -> Any:
    sizes = sizes or [int(size * scale) for size, scale in zip(x.shape, scales, strict=True)]
    return functional.interpolate(x, sizes[2:], mode=a["mode"])


def slice_(
    a: Attributes, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Any:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[i], ends[i], steps[i] if steps else 1)
    return x[tuple(index)]


def split(a: Attributes, x: Any, sizes: Any = None) -> Any:
    sizes, axis = sizes or a.get("split"), a.get("axis", 0)
    return x.split(sizes, axis) if sizes else x.chunk(a["output_count"], axis)


def unsqueeze(a: Attributes, x: Any, axes: Any = None) -> Any:
    axes = axes or a["axes"]
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def gather(a: Attributes, x: Any, indices: Any) -> Any:
    axis = a.get("axis", 0) % x.ndim
    return x[(slice(None),) * axis + (indices,)]


def divide(a: Attributes, x: Any, y: Any) -> Any:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def layer_norm(a: Attributes, x: Any, w: Any, b: Any = None) -> Any:
    return functional.layer_norm(x, w.shape, w, b, a.get("epsilon", 1e-5))


def attention(a: Attributes, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    if q.ndim < 4:  # PyTorch's fused kernels take only four axes.
        return attention(a, q[None], k[None], v[None], mask)[0]
    return functional.scaled_dot_product_attention(q, k.mT, v, mask, scale=a["scale"])


def reduce(function: Any) -> Callable[..., Any]:
    return lambda a, x, axes=None: function(x, axes or a["axes"], bool(a.get("keepdims", 1)))


def plain(function: Any) -> Callable[..., Any]:
    return lambda a, *inputs: function(*inputs)


OPERATORS: dict[str, Any] = {
    "Add": plain(torch.add),
    "And": plain(torch.logical_and),
    "ArgMax": lambda a, x: x.argmax(a.get("axis", 0), bool(a.get("keepdims", 1))),
    "Cast": lambda a, x: x.to(a["float"] if a["to"] == 1 else TYPES[a["to"]]),
    "Clip": plain(torch.clamp),
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "ConstantOfShape": lambda a, shape: torch.full(shape, a.get("value", [0.0])[0]),
    "Conv": conv,
    "Div": divide,
    "Equal": plain(torch.eq),
    "Erf": plain(torch.erf),
    "Expand": lambda a, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda a, x: x.reshape(math.prod(x.shape[: a.get("axis", 1)]), -1),
    "Gather": gather,
    "GatherElements": lambda a, x, indices: x.gather(a.get("axis", 0), indices),
    "Gemm": lambda a, x, w, b=None: functional.linear(x, w if a.get("transB") else w.T, b),
    "GlobalAveragePool": lambda a, x: functional.adaptive_avg_pool2d(x, 1),
    "GreaterOrEqual": plain(torch.ge),
    "GridSample": lambda a, x, grid: functional.grid_sample(x, grid, align_corners=False),
    "Identity": lambda a, x: x,
    "LayerNormalization": layer_norm,
    "Less": plain(torch.lt),
    "Log": plain(torch.log),
    "Not": plain(torch.logical_not),
    "Xor": plain(torch.logical_xor),
    "MatMul": plain(torch.matmul),
    "MaxPool": max_pool,
    "Mod": plain(torch.remainder),
    "Mul": plain(torch.mul),
    "Pad": pad,
    "Pow": plain(torch.pow),
    "Range": plain(torch.arange),
    "ReduceMax": reduce(torch.amax),
    "ReduceMean": reduce(torch.mean),
    "ReduceSum": reduce(torch.sum),
    "Relu": plain(torch.relu),
    "Reshape": lambda a, x, shape: x.reshape([size or x.shape[i] for i, size in enumerate(shape)]),
    "Resize": resize,
    "Shape": lambda a, x: torch.tensor(x.shape),
    "Sigmoid": plain(torch.sigmoid),
    "Slice": slice_,
    "Softmax": lambda a, x: x.softmax(a.get("axis", -1)),
    "Split": split,
    "Sqrt": plain(torch.sqrt),
    "Squeeze": lambda a, x, axes=None: x.squeeze(tuple(axes or a["axes"])),
    "Sub": plain(torch.sub),
    "Tile": plain(torch.tile),
    "TopK": lambda a, x, k: tuple(x.topk(k[0], a.get("axis", -1))),
    "Transpose": lambda a, x: x.permute(a["perm"]),
    "Unsqueeze": unsqueeze,
    "Where": plain(torch.where),
    # What fusions.py makes.
    "Attention": attention,
    "Gelu": plain(functional.gelu),
    "Linear": lambda a, x, w, b: functional.linear(x, w.T, b),
    "Silu": plain(functional.silu),
}
