"""Which products `matmul="bfloat16"` rounds, and how. Every backend follows this."""

import numpy as np

from fastnn.spec.layers import Dense, Layer
from fastnn.support.arrays import Array

# In smaller products, rounding the operands costs about as much as it saves.
MIN_WIDTH = 32
MIN_WEIGHTS = 128 * 64
MIN_ROWS = 17


def rounds_operands(layer: Layer, rows: int, *, packed: bool = False, sparse: bool = False) -> bool:
    """Whether this layer's products, forward and backward, take bfloat16 operands.

    `rows` are those of a batch. `packed` weights were rounded in advance, which pays on any rows.
    `sparse` says that the network's inputs are, which leaves the first layer in float32.
    """
    if not isinstance(layer, Dense) or (sparse and layer.number == 0):
        return False
    large = min(layer.n_in, layer.n_out) >= MIN_WIDTH and layer.weights.size >= MIN_WEIGHTS
    return large and (packed or rows >= MIN_ROWS)


def to_bfloat16(values: Array) -> Array:
    """float32 values rounded to 8 significant bits, with ties to even. They stay float32."""
    bits = np.array(values, np.float32).view(np.uint32)
    bits += 0x7FFF + (bits >> 16 & 1)
    bits &= 0xFFFF0000
    return np.where(np.isnan(values), values, bits.view(np.float32))
