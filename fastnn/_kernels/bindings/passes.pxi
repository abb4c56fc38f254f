# `Passes` of fastnn/backends/interface.py.

# The names of plan/plan.py, in its order.
cdef enum Purpose:
    PREDICT
    JACOBIAN_BACKWARD
    JACOBIAN_FORWARD
    PARAMETER_JACOBIAN
    GRADIENT
    VJP
    DESCEND
    DESCEND_BY_HAND

cdef enum InputForm:
    CONVERTED
    CONTIGUOUS
    ALIASED
    SPARSE
    ENCODED

cdef dict METHODS = {"plain": PLAIN, "momentum": MOMENTUM, "nesterov": NESTEROV, "adam": ADAM}


cdef InputForm input_form(const Problem* problem, bint shuffled) noexcept:
    cdef const Table* x = &problem.inputs
    if problem.sparse.starts:
        return SPARSE
    if problem.encoded.features:
        return ENCODED
    if shuffled or not holds_reals(x):
        return CONVERTED
    if x.col_stride != sizeof(real) or x.row_stride < x.cols * x.col_stride:
        return CONVERTED
    return ALIASED if x.row_stride % 512 == 0 else CONTIGUOUS


@cython.final
@cython.auto_pickle(False)
cdef class Passes:
    cdef object architecture
    cdef object machine
    cdef cnp.ndarray params
    cdef cnp.ndarray loss_parameters
    cdef cnp.ndarray packed_weights  # None unless `pack` was called
    cdef Problem problem  # what every pass over this network asks
    cdef index n_in
    cdef index n_out
    cdef index n_params
    cdef dict plans
    cdef readonly index n_polls  # how often its passes have looked at the clock, and for Ctrl-C

    def __cinit__(self, architecture, params, machine):
        cdef Problem* problem = &self.problem
        sizes, loss = architecture.sizes, LOSSES[architecture.loss]
        self.architecture, self.machine, self.plans = architecture, machine, {}
        self.n_in, self.n_out = sizes[0], sizes[len(sizes) - 1]
        self.params, self.n_params = params, architecture.n_params
        self.loss_parameters = architecture.loss_parameters(DTYPE)
        problem.params = writable_reals(params, self.n_params)
        problem.loss = <Loss><size_t>LOSS_CODE[architecture.loss][0]
        problem.link = <Link><size_t>LOSS_CODE[architecture.loss][1]
        problem.softmax = loss.link.name == "softmax"
        problem.loss_parameters = reals_of(self.loss_parameters, self.n_out)
        problem.lowest_target, problem.highest_target = loss.lowest_target, loss.highest_target
        problem.delta_scale = 1

    cdef start(self, Job* job, X, encoding=None):
        """Begin a job on X. The caller keeps the result for as long as the job runs."""
        job.problem = self.problem
        memset(&job.progress, 0, sizeof(Progress))
        held = X
        if encoding is not None:
            held = X, attach_encoding(&job.problem, encoding, self.n_in)
            job.problem.inputs.rows = len(X)
            job.problem.encoded.values = doubles_of(X, len(X) * job.problem.encoded.n_features)
        elif cnp.PyArray_Check(X):
            job.problem.inputs = as_table(X)
        else:
            held = attach_sparse(&job.problem, X)
        if job.problem.inputs.cols != self.n_in or job.problem.inputs.rows == 0:
            raise ValueError(f"expected rows of {self.n_in} inputs")
        return held

    cdef start_on_data(self, Job* job, data, double weight_unit):
        cdef Problem* problem = &job.problem
        cdef list held = [self.start(job, data.X, data.encoding), data.Y]
        problem.targets, problem.labelled = as_table(data.Y), data.labelled
        problem.smoothing = data.label_smoothing
        if data.weights is not None:
            held.append(attach_weights(problem, data.weights, weight_unit))
        if data.units is not None:
            held.append(attach_input_units(problem, data.units, self.n_in))
            held.append(attach_target_units(problem, data.units, self.n_out))
        return held

    cdef NativePlan plan(
        self, const Problem* problem, Purpose purpose, index rows, int n_threads,
        bint shuffled=False, tuple training=(),
    ):
        """`training` has the last fields of `Request`, from `frozen` on."""
        cdef InputForm form = input_form(problem, shuffled)
        cdef bint weighs_outputs = problem.weights.cols > 1
        cdef index n_rows = problem.inputs.rows, entries = problem.encoded.max_entries
        rows = rounded_up_roughly(rows)
        n_threads = min(n_threads, <int>MAX_THREADS)
        key = rows << 20 | n_threads << 8 | purpose << 4 | form << 1 | weighs_outputs
        if form == SPARSE:
            entries = rounded_up_roughly(ceil_div(problem.sparse.starts[n_rows], n_rows))
        if entries or training:
            key = key, entries, training
        found = self.plans.get(key)
        if found is None:
            request = Request(
                purpose, rows, n_threads, form, entries, weighs_outputs,
                self.packed_weights is not None, *training,
            )
            found = self.plans[key] = native_plan(self.architecture, request, self.machine)
        return <NativePlan>found

    def pack(self):
        cdef Job job
        job.problem = self.problem
        request = Request(PREDICT, 1, 1, packed=True)
        cdef NativePlan plan = native_plan(self.architecture, request, self.machine)
        self.packed_weights, self.plans = packed_for(&job, plan), {}

    cdef int report(
        self, Job* job, Purpose purpose, int n_threads, Report report, void* results,
        bint as_logits=False,
    ) except -1:
        """Returns whether the inputs were finite. `as_logits`: the results are the logits."""
        cdef index n_rows = job.problem.inputs.rows
        cdef NativePlan plan = self.plan(&job.problem, purpose, n_rows, n_threads)
        cdef cnp.ndarray scratch = equip(job, plan, idle_buffer())
        cdef const PassPlan* whole = &plan.plan.whole
        cdef RowPass p
        p.job, p.report, p.results = job, report, results
        p.in_place = as_logits and whole.writes_logits_directly
        job.problem.checks_inputs = True
        if self.packed_weights is not None:
            job.progress.packed_weights = aligned_start(self.packed_weights)

        cdef Pacer pacer = enter_kernels(INFINITY)
        cdef double start = start_timing(job, &plan.trial)
        try:
            if whole.releases_gil:
                with nogil:
                    run_rows(&p, &pacer)
            else:
                run_rows(&p, &pacer)
        finally:
            self.leave(&pacer)
        end_timing(job, &plan.trial, start, n_rows)
        return_scratch(scratch)
        return not job.progress.found_bad_input

    cdef void leave(self, const Pacer* pacer) noexcept:
        leave_kernels(pacer)
        self.n_polls += pacer.n_polls

    def predict(self, X, bint logits, int n_threads):
        cdef Job job
        if cnp.PyArray_Check(X) and not is_clean(X, self.n_in):
            return None
        _held = self.start(&job, X)
        result = new_array(2, [job.problem.inputs.rows, self.n_out])
        logits = logits or not job.problem.link
        cdef Report report = report_logits if logits else report_outputs
        finite = self.report(&job, PREDICT, n_threads, report, cnp.PyArray_DATA(result), logits)
        return result if finite else None

    def layer_outputs(self, X, int n_threads):
        cdef Job job
        _held = self.start(&job, X)
        results = [
            new_array(2, [job.problem.inputs.rows, size]) for size in self.architecture.sizes[1:]
        ]
        cdef size_t[::1] addresses = np.array(
            [<size_t>cnp.PyArray_DATA(result) for result in results], np.uintp
        )
        finite = self.report(&job, PREDICT, n_threads, report_layers, &addresses[0])
        return results if finite else None

    def input_jacobian(self, X, int n_threads):
        cdef Job job
        _held = self.start(&job, X)
        cdef index n_rows = job.problem.inputs.rows
        if self.n_in < self.n_out:
            array = new_array(3, [n_rows, self.n_in, self.n_out])
            result = array.transpose(0, 2, 1)
            finite = self.report(
                &job, JACOBIAN_FORWARD, n_threads, report_jacobian_forward, cnp.PyArray_DATA(array)
            )
        else:
            result = array = new_array(3, [n_rows, self.n_out, self.n_in])
            finite = self.report(
                &job, JACOBIAN_BACKWARD, n_threads, report_jacobian_backward,
                cnp.PyArray_DATA(array),
            )
        return result if finite else None

    def parameter_jacobian(self, cnp.ndarray X not None, units, int n_threads):
        cdef Job job
        self.start(&job, X)
        _held = None if units is None else attach_input_units(&job.problem, units, self.n_in)
        array = new_array(3, [self.n_out, job.problem.inputs.rows, self.n_params])
        self.report(
            &job, PARAMETER_JACOBIAN, n_threads, report_parameter_jacobian, cnp.PyArray_DATA(array)
        )
        return array.transpose(2, 0, 1)

    def surely_finite(self, cnp.ndarray values not None, int n_threads):
        cdef Table table = as_table(values)
        cdef bint finite
        with nogil:
            finite = scan(&table, min(n_threads, <int>MAX_THREADS))
        return finite

    cdef double differentiate(
        self, Job* job, NativePlan plan, gradient, const Update* penalty
    ) except? -1:
        """The objective over all the job's rows, or NaN on bad input. `gradient` may be None."""
        cdef Gradient total = Gradient(NULL, NULL)
        cdef const TensorPlan* tensor
        cdef Selection rows = Selection(NULL, 0, job.problem.inputs.rows)
        cdef double value
        if gradient is not None:
            total.sums = writable_reals(gradient, self.n_params)
            for tensor in plan.plan.tensors[:plan.plan.n_tensors]:
                if tensor.frozen:
                    memset(total.sums + tensor.offset, 0, tensor.size * sizeof(real))
        job.problem.checks_inputs = True
        cdef cnp.ndarray scratch = equip(job, plan, idle_buffer())
        cdef Pacer pacer = enter_kernels(INFINITY)
        cdef double start = start_timing(job, &plan.trial)
        try:
            with nogil:
                value = job.problem.delta_scale * run_batch(job, rows, &total, NULL, &pacer)
                if penalty and penalty.penalty:
                    value += 0.5 * penalty.penalty * sweep(job, &total, PENALIZE, penalty)
                join(job, &total)
        finally:
            self.leave(&pacer)
        if gradient is not None:
            end_timing(job, &plan.trial, start, rows.count)
        return_scratch(scratch)
        return NAN if job.progress.found_bad_input else value

    def evaluate(self, data, double total_weight, double l2, gradient, int n_threads):
        cdef Job job
        cdef Update penalty
        cdef index n_rows = len(data.Y)
        cdef double weight_unit = 1 if data.weights is None else total_weight / n_rows
        _held = self.start_on_data(&job, data, weight_unit)
        job.problem.delta_scale = weight_unit / total_weight
        penalties = None if data.units is None else data.units.penalties
        penalty.params, penalty.penalty = job.problem.params, l2 / total_weight
        penalty.penalties = reals_of(penalties, self.n_params)
        training = (data.frozen,) if data.frozen else ()
        cdef NativePlan plan = self.plan(&job.problem, GRADIENT, n_rows, n_threads, False, training)
        return self.differentiate(&job, plan, gradient, &penalty)

    def vjp(self, X, cnp.ndarray d_logits not None, gradient not None, bint to_inputs, n_threads):
        cdef Job job
        _held = self.start(&job, X)
        cdef index n_rows = job.problem.inputs.rows
        job.problem.given_deltas = as_table(d_logits)
        d_inputs = new_array(2, [n_rows if to_inputs else 0, self.n_in])
        if to_inputs:
            job.problem.input_deltas = <real*>cnp.PyArray_DATA(d_inputs)
        cdef Purpose purpose = VJP if to_inputs else GRADIENT
        cdef NativePlan plan = self.plan(&job.problem, purpose, n_rows, n_threads)
        return d_inputs if isfinite(self.differentiate(&job, plan, gradient, NULL)) else None

    def stepper(self, rule, state, frozen, penalties=None):
        return Stepper(self, rule, state, frozen, penalties)

    def descend(self, data, rule, state, order, rates, double seconds, int n_threads):
        penalties = None if data.units is None else data.units.penalties
        cdef Stepper stepper = Stepper(self, rule, state, data.frozen, penalties)
        return stepper.run_epochs(data, order, rates, seconds, n_threads)
