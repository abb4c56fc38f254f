"""Every kind of layer, by the name that the plan gives it."""

from fastnn._kernels.layers.block cimport LayerKind
from fastnn._kernels.layers.dense cimport dense_kind
from fastnn._kernels.layers.encoded cimport encoded_kind
from fastnn._kernels.layers.layer_norm cimport layer_norm_kind
from fastnn._kernels.layers.residual cimport residual_kind
from fastnn._kernels.layers.sparse cimport sparse_kind


cdef inline LayerKind kind_named(str name) except *:
    if name == "dense":
        return dense_kind()
    if name == "sparse":
        return sparse_kind()
    if name == "encoded":
        return encoded_kind()
    if name == "layer_norm":
        return layer_norm_kind()
    if name == "residual":
        return residual_kind()
    raise ValueError(f"the kernels have no layer of the kind {name!r}")
