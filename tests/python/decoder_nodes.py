"""Seeded nodes of the operators that language models have."""

import numpy as np

from single_node import MICROSOFT, RANDOM, Node, byte, i32, i64, real

HEADS, SHARED, SIZE = 4, 2, 16


def attention(steps, past, capacity=None, batch=1, packed=True, inputs=(), turned=SIZE, **named):
    """A step of a decoder. `inputs` are the optional ones, by position."""
    widths = [HEADS + 2 * SHARED, 0, 0] if packed else [HEADS, SHARED, SHARED]
    operands = [real(batch, steps, n * SIZE) if n else None for n in widths]
    for _ in "kv":
        operands.append(real(batch, SHARED, past if capacity is None else capacity, SIZE))
        operands[-1][:, :, past:] = 0
    operands += [i32([past + steps - 1] * batch), i32(past + steps)]
    operands += [real(64, turned // 2) if named.get("do_rotary") else None for _ in "cs"]
    operands += [dict(inputs).get(index) for index in range(9, 17)]
    named = {"num_heads": HEADS, "kv_num_heads": SHARED, "outputs": (1, 1, 1), **named}
    return Node(f"{MICROSOFT}.GroupQueryAttention", *operands, **named)


def rotary(x, positions, pairs=4, **named):
    tables = real(20, pairs), real(20, pairs)
    return Node(f"{MICROSOFT}.RotaryEmbedding", x, positions, *tables, **named)


def nibbles(*shape, dtype):
    return RANDOM.integers(0, 16, shape).astype(dtype)


def table(bits=4, dtype=np.uint8, has_zeros=False, **named):
    indices = i64([[0, 6], [-1, 3]])
    if dtype == np.uint8:
        data, zeros = byte(7, 48 * bits // 8), byte(7, -(-3 * bits // 8))
    else:
        data, zeros = nibbles(7, 48, dtype=dtype), nibbles(7, 3, dtype=dtype)
    inputs = data, indices, real(7, 3), zeros if has_zeros else None
    return Node(f"{MICROSOFT}.GatherBlockQuantized", *inputs, bits=bits, block_size=16, **named)


def experts(bits=4, block=0, has_zeros=False, router_weights=False, **named):
    width = 128 if named.get("activation_type") == "swiglu" else 64
    inputs, zeros = [real(2, 3, 32), real(6, 4)], []
    for columns, depth in ((width, 32), (32, 64)):
        blocks = (4, columns, depth // block) if block else (4, columns)
        scales = np.abs(real(*blocks)) / 2**bits
        inputs += [byte(4, columns, depth * bits // 8), scales, real(4, columns)]
        zeros.append(byte(*blocks[:-1], -(-blocks[-1] * bits // 8)) if has_zeros else None)
    inputs += [None] * 3 + zeros + [None, np.abs(real(6, 4)) if router_weights else None]
    named |= {"block_size": block} if block else {}
    return Node(f"{MICROSOFT}.QMoE", *inputs, k=2, expert_weight_bits=bits, **named)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


DECODER_NODES = [
    attention(3, 2, inputs={9: i64([[2, 3, 4]]), 10: real(1, 1, 3, 5)}, do_rotary=1),
    attention(3, 2, 5, packed=False, local_window_size=3, sliding_window_cache=1),
    rotary(real(2, 5, 24), i64([3])),
    table(has_zeros=True),
    experts(block=16, has_zeros=True, **SWIGLU),
]
