# The door from Python: the `Passes` interface of fastnn/backends/interface.py. Callers have checked
# shapes and values. Each variant module includes this file, and is compiled with its own flags.

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.time cimport monotonic
from libc.math cimport INFINITY, NAN, isfinite, ldexp, pow, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fastnn._kernels.machine cimport atomic_add, flush_subnormals, set_float_mode
from fastnn._kernels.pool cimport MAX_THREADS, Task, run_tasks

import numpy as np

cnp.import_array()

ctypedef Py_ssize_t index

include "simd.pxi"
include "maths.pxi"
include "matrix.pxi"
include "tile.pxi"
include "strips.pxi"
include "product.pxi"
include "dots.pxi"
include "activations.pxi"
include "dropout.pxi"
include "shuffle.pxi"
include "losses.pxi"
include "rows.pxi"
include "scan.pxi"
include "sparse.pxi"
include "update.pxi"
include "job.pxi"
include "orientation.pxi"
include "plan.pxi"
include "arena.pxi"
include "pacer.pxi"
include "trial.pxi"
include "block.pxi"
include "forward.pxi"
include "score.pxi"
include "backward.pxi"
include "predict.pxi"
include "sweep.pxi"
include "gradient.pxi"
include "descend.pxi"
include "peak.pxi"

cdef object DTYPE = np.dtype(np.float32 if SINGLE else np.float64)


cdef real* vector_data(real[::1] vector, index length) except NULL:
    if vector is None or vector.shape[0] != length:
        raise ValueError(f"expected a vector of {length} values")
    return &vector[0]


cdef inline cnp.ndarray new_array(int ndim, cnp.npy_intp* shape):
    return cnp.PyArray_EMPTY(ndim, shape, cnp.NPY_FLOAT32 if SINGLE else cnp.NPY_FLOAT64, False)


cdef object attach_sparse(Job* job, X):
    cdef const index[::1] starts = np.ascontiguousarray(X.indptr, np.intp)
    cdef const int32_t[::1] columns = np.ascontiguousarray(X.indices, np.int32)
    cdef const real[::1] values = np.ascontiguousarray(X.data, DTYPE)
    job.inputs.rows, job.inputs.cols = X.shape
    job.sparse = SparseTable(&starts[0], &columns[0], &values[0])
    return starts, columns, values


cdef object attach_targets(Job* job, data):
    job.targets, job.labelled = as_table(data.Y), data.labelled
    job.smoothing = data.label_smoothing
    if data.weights is not None:
        job.weights = as_table(data.weights)


@cython.final
@cython.auto_pickle(False)
cdef class Passes:
    cdef Model model
    cdef index n_in
    cdef index n_out
    cdef real[::1] params
    cdef real[::1] loss_parameters
    cdef Trial row_trials[N_TRIALS]
    cdef Trial gradient_trials[N_TRIALS]
    cdef Trial step_trials[N_TRIALS]

    def __cinit__(self, architecture, real[::1] params not None):
        cdef Model* m = &self.model
        sizes = architecture.sizes
        m.depth, self.n_in, self.n_out = len(sizes) - 1, sizes[0], sizes[len(sizes) - 1]
        grow(<void**>&m.layers, m.depth * sizeof(Layer))
        for i, name in enumerate((*architecture.activations, "identity")):
            m.layers[i] = Layer(
                sizes[i], sizes[i + 1], m.n_params, <Activation><size_t>ACTIVATIONS[name]
            )
            m.n_params += (sizes[i] + 1) * sizes[i + 1]
            m.n_units += sizes[i + 1]
        loss, link = LOSSES[architecture.loss]
        m.loss, m.link = <Loss><size_t>loss, <Link><size_t>link
        self.params, self.loss_parameters = params, architecture.loss_parameters(DTYPE)
        m.params = vector_data(params, m.n_params)
        m.loss_parameters = vector_data(self.loss_parameters, self.n_out)

    def __dealloc__(self):
        free(self.model.layers)

    cdef object start(self, Job* job, X, int n_threads):
        """Begin a job on X. The caller keeps the result for as long as the job runs."""
        memset(job, 0, sizeof(Job))
        job.model, job.n_threads = &self.model, min(n_threads, <int>MAX_THREADS)
        if not cnp.PyArray_Check(X):
            return attach_sparse(job, X)
        job.inputs = as_table(X)
        return X

    cdef int run_rows(self, Job* job, Purpose purpose, Report report, void* results) except -1:
        """Returns whether the inputs were finite."""
        cdef Arena arena = plan_job(job, purpose, job.inputs.rows, False)
        cdef Pacer pacer = enter_kernels(INFINITY)
        cdef Lap lap = start_lap(job, self.row_trials, job.inputs.rows)
        job.check_inputs = True
        try:
            if job.inputs.rows * job.row_work < BRIEF_WORK:
                report_rows(job, report, results, &pacer)
            else:
                with nogil:
                    report_rows(job, report, results, &pacer)
        finally:
            leave_kernels(&pacer)
        end_lap(job, lap)
        arena.release()
        return not job.found_bad_input

    def predict(self, X, bint logits, int n_threads):
        cdef Job job
        if cnp.PyArray_Check(X) and not is_readable(X, self.n_in):
            return None
        _held = self.start(&job, X, n_threads)
        result = new_array(2, [job.inputs.rows, self.n_out])
        report = report_logits if logits or not self.model.link else report_outputs
        finite = self.run_rows(&job, PREDICTION, report, cnp.PyArray_DATA(result))
        return result if finite else None

    def layer_outputs(self, X, int n_threads):
        cdef Job job
        _held = self.start(&job, X, n_threads)
        results = [
            new_array(2, [job.inputs.rows, self.model.layers[i].n_out])
            for i in range(self.model.depth)
        ]
        cdef size_t[::1] addresses = np.array(
            [<size_t>cnp.PyArray_DATA(result) for result in results], np.uintp
        )
        return results if self.run_rows(&job, PREDICTION, report_layers, &addresses[0]) else None

    def input_jacobian(self, X, int n_threads):
        cdef Job job
        _held = self.start(&job, X, n_threads)
        result = new_array(3, [job.inputs.rows, self.n_out, self.n_in])
        finite = self.run_rows(&job, DERIVATIVES, report_input_jacobian, cnp.PyArray_DATA(result))
        return result if finite else None

    def parameter_jacobian(self, cnp.ndarray X not None, int n_threads):
        cdef Job job
        self.start(&job, X, n_threads)
        job.unit_major = True
        result = new_array(3, [self.model.n_params, self.n_out, job.inputs.rows])
        self.run_rows(&job, DERIVATIVES, report_parameter_jacobian, cnp.PyArray_DATA(result))
        return result

    def surely_finite(self, cnp.ndarray values not None, int n_threads):
        cdef Table table = as_table(values)
        cdef bint finite
        with nogil:
            finite = scan(&table, min(n_threads, <int>MAX_THREADS))
        return finite

    def sum_losses(self, data, gradient, int n_threads):
        cdef Job job
        cdef double loss = 0
        cdef Gradient total = Gradient(NULL, NULL)
        if gradient is not None:
            total.sums = vector_data(gradient, self.model.n_params)
        _held = self.start(&job, data.X, n_threads)
        attach_targets(&job, data)
        cdef Arena arena = plan_job(&job, TRAINING, job.inputs.rows, False)
        cdef Pacer pacer = enter_kernels(INFINITY)
        cdef Lap lap = start_lap(&job, self.gradient_trials, job.inputs.rows)
        try:
            with nogil:
                sum_batch(&job, Selection(NULL, 0, job.inputs.rows), &loss, &total, True, &pacer)
                join(&job, &total)
        finally:
            leave_kernels(&pacer)
        end_lap(&job, lap)
        arena.release()
        return loss

    def penalize(self, gradient, double scale, double penalty):
        cdef real* summed = NULL if gradient is None else vector_data(gradient, self.model.n_params)
        return penalize(&self.model, summed, scale, penalty)

    def descend(
        self, data, rule, state, const index[::1] order, const double[::1] rates not None,
        double seconds, int n_threads,
    ):
        cdef Job job
        cdef index epoch = 0, n_params = self.model.n_params
        cdef const double[::1] dropout = None
        cdef double[::1] losses = np.empty(rates.shape[0])
        cdef index[::1] shuffled
        cdef bint going = True
        _held = self.start(&job, data.X, n_threads), state.velocity, state.variance
        attach_targets(&job, data)
        job.updates, job.seed, job.step = True, state.seed, state.n_steps
        if any(rule.dropout):
            dropout = np.array([*rule.dropout, 0], np.float64)
            job.dropout = &dropout[0]
        cdef Descent d = Descent(
            job=&job, trials=&self.step_trials[0], gradient=NULL, order=NULL, shuffled=NULL,
            batch_size=min(rule.batch_size, job.inputs.rows), mean_weight=rule.mean_weight,
            penalty=rule.penalty, penalty_per_batch=rule.penalty_per_batch,
            weight_decay=rule.weight_decay, clip_norm=rule.clip_norm,
            update=Update(
                METHODS[rule.method], self.model.params, NULL, NULL,
                0, rule.momentum, rule.beta2, rule.epsilon, 0, 0, 0,
            ),
        )
        if order is not None:
            d.order = &order[0]
        elif rule.shuffle and d.batch_size < job.inputs.rows:
            shuffled = np.empty(job.inputs.rows + 1, np.intp)
            d.order = d.shuffled = &shuffled[0]
        if d.update.method != PLAIN:
            d.update.velocity = vector_data(state.velocity, n_params)
        if d.update.method == ADAM:
            d.update.variance = vector_data(state.variance, n_params)
        cdef Arena arena = plan_job(&job, TRAINING, d.batch_size, True)
        if not can_fuse(&d):
            d.gradient = job.gradients + (job.n_chunks - 1) * gradient_size(&self.model)
            memset(d.gradient, 0, n_params * sizeof(real))

        cdef Pacer pacer = enter_kernels(monotonic() + seconds)
        try:
            with nogil:
                while going and epoch < rates.shape[0]:
                    going = run_epoch(&d, rates[epoch], &losses[epoch], &pacer)
                    epoch += 1
        finally:
            leave_kernels(&pacer)
            state.n_steps = job.step
        arena.release()
        return losses.base[:epoch].tolist()
