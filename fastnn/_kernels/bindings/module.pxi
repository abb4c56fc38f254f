# What Python sees of the kernels: the interface of fastnn/backends/interface.py. Each variant's
# module includes this file, and is compiled with its own flags.

cimport cython
cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.time cimport monotonic
from libc.math cimport INFINITY, NAN, isfinite
from libc.stdint cimport int32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fastnn._kernels.activations.formulas cimport Activation, activations_by_name
from fastnn._kernels.data.scan cimport scan
from fastnn._kernels.data.table cimport Selection, Table, holds_reals, view_rows
from fastnn._kernels.layers.block cimport (
    EncodedRows, Feature, Job, LayerKind, Plan, Problem, Progress, Rescaling, SparseRows,
)
from fastnn._kernels.layers.kinds cimport kind_named
from fastnn._kernels.losses.formulas cimport Link, Loss, losses_by_name
from fastnn._kernels.passes.descend cimport Descent, Epoch, clear_gradient, run_epoch, take_step
from fastnn._kernels.passes.ensemble cimport (
    EXP, IDENTITY, SIGMOID, SOFTMAX, EnsemblePass, Member, ensemble_task,
)
from fastnn._kernels.passes.gradient cimport run_batch
from fastnn._kernels.passes.jacobian cimport (
    report_jacobian_backward, report_jacobian_forward, report_parameter_jacobian,
)
from fastnn._kernels.passes.network cimport backward, forward, pack_weights
from fastnn._kernels.passes.predict cimport (
    Report, RowPass, report_layers, report_logits, report_outputs, run_rows,
)
from fastnn._kernels.passes.sweep cimport PENALIZE, Gradient, join, sweep
from fastnn._kernels.passes.threading cimport end_timing, start_timing
from fastnn._kernels.plan.structs cimport LayerPlan, PassPlan, TensorPlan
from fastnn._kernels.product.contract cimport PACKED_COLS, Blocking, Product, Workspace, product_of
from fastnn._kernels.product.matrix cimport Matrix
from fastnn._kernels.product.multiply cimport multiply
from fastnn._kernels.product.packing cimport pack_in_advance, use_packed_b
from fastnn._kernels.product.tile cimport Finish, Start
from fastnn._kernels.simd.counting cimport ceil_div, index, round_up
from fastnn._kernels.simd.vector cimport (
    HAS_BFLOAT16, LANES, LINE, REGISTERS, SINGLE, add_pair_products, fold, real, splat, sum_lanes,
    vec,
)
from fastnn._kernels.threads.pacer cimport Pacer, enter_kernels, leave_kernels, out_of_time
from fastnn._kernels.threads.pool cimport MAX_THREADS, run_tasks
from fastnn._kernels.threads.trial cimport Trial
from fastnn._kernels.updates.rules cimport ADAM, MOMENTUM, NESTEROV, PLAIN, Update

import functools
import weakref

import numpy as np

from fastnn._kernels.plan.plan import Request, as_fields
from fastnn._kernels.plan.planner import make_plan
from fastnn.spec.losses import LOSSES

cnp.import_array()

SHAPE = {"lanes": LANES, "registers": REGISTERS, "itemsize": sizeof(real)}
BUILT_WITH_BFLOAT16 = bool(HAS_BFLOAT16)

include "arrays.pxi"
include "plans.pxi"
include "passes.pxi"
include "stepper.pxi"
include "encoding.pxi"
include "product.pxi"
include "peak.pxi"
