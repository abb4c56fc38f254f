# Encoded inputs, and `Ensemble` of fastnn/backends/interface.py.

cdef dict LINKS = {"identity": IDENTITY, "exp": EXP, "sigmoid": SIGMOID, "softmax": SOFTMAX}


@cython.final
@cython.auto_pickle(False)
cdef class NativeEncoding:
    cdef EncodedRows rows  # without values
    cdef index n_inputs
    cdef cnp.ndarray knots

    def __cinit__(self, encoding):
        cdef index i, first_knot = 0, n_features = encoding.n_features
        cdef Feature* features = <Feature*>allocate(n_features + 1, sizeof(Feature))
        self.rows = EncodedRows(n_features, features, 1, NULL)
        self.knots = np.array(encoding.knots, np.float64)
        cdef const double* knots = doubles_of(self.knots, encoding.knot_starts[n_features])
        for i in range(n_features):
            features[i] = Feature(
                encoding.is_number[i], encoding.flags_gaps[i], encoding.input_starts[i],
                encoding.n_flags[i], encoding.medians[i], encoding.spreads[i], encoding.bends[i],
                encoding.n_knots[i], knots + first_knot,
            )
            if not is_well_formed(&features[i]):
                raise ValueError(f"feature {i} of the encoding is neither a number nor a category")
            first_knot += features[i].n_knots
            self.rows.max_entries += 1 + features[i].flags_gaps + 2 * (features[i].n_knots > 0)
        self.n_inputs = encoding.n_inputs

    def __dealloc__(self):
        free(<void*>self.rows.features)


cdef bint is_well_formed(const Feature* feature) noexcept:
    if feature.is_number:
        return feature.n_flags == 0 and (feature.n_knots == 0 or feature.n_knots >= 2)
    return feature.n_flags >= 0 and feature.n_knots == 0 and not feature.flags_gaps


cdef object NATIVE_ENCODINGS = weakref.WeakKeyDictionary()


cdef NativeEncoding attach_encoding(Problem* problem, encoding, index n_in):
    cdef NativeEncoding native = NATIVE_ENCODINGS.get(encoding)
    if native is None:
        native = NATIVE_ENCODINGS[encoding] = NativeEncoding(encoding)
    if native.n_inputs != n_in:
        raise ValueError(f"the encoding has {native.n_inputs} inputs, but the network {n_in}")
    problem.encoded, problem.inputs.cols = native.rows, n_in
    return native


@cython.final
@cython.auto_pickle(False)
cdef class Ensemble:
    cdef EnsemblePass shape  # all but the rows and the scratch
    cdef Member* members
    cdef list held  # what the members point into
    cdef index row_work
    cdef object tuning

    def __cinit__(self, encoding, folds, str link):
        cdef EnsemblePass* p = &self.shape
        cdef Passes passes
        cdef Member* member = NULL
        self.members = <Member*>allocate(sum(map(len, folds)), sizeof(Member))
        self.held = []
        p.members, p.n_folds, p.link = self.members, len(folds), LINKS[link]
        p.n_out, p.block_rows = (<Passes?>folds[0][0]).n_out, PY_SSIZE_T_MAX
        for fold in folds:
            for passes in fold:
                member = &self.members[p.n_members]
                self.add(&member.job, passes, encoding)
                p.n_members += 1
            member.ends_fold = True
        cdef index max_entries = member.job.problem.encoded.max_entries
        p.entries_at = round_up(p.block_rows * p.n_out * sizeof(double) // sizeof(real), LINE)
        p.member_at = p.entries_at + round_up(p.block_rows * (2 * max_entries + 1), LINE)
        p.thread_size += p.member_at

    cdef add(self, Job* job, Passes passes, encoding):
        """One plan serves any rows, so that a row's result does not depend on its batch."""
        cdef EnsemblePass* p = &self.shape
        if passes is None or passes.n_out != p.n_out:
            raise ValueError("the networks of an ensemble must have the same outputs")
        job.problem, self.tuning = passes.problem, passes.machine.tuning
        native = attach_encoding(&job.problem, encoding, passes.n_in)
        request = Request(
            PREDICT, self.tuning.ensemble_block_rows, 1, ENCODED, job.problem.encoded.max_entries,
            packed=True,
        )
        cdef NativePlan plan = native_plan(passes.architecture, request, passes.machine)
        self.held.append((passes, native, plan, packed_for(job, plan)))
        p.block_rows = min(p.block_rows, plan.plan.rows.block_rows)
        p.thread_size = max(p.thread_size, plan.plan.scratch.size)
        self.row_work += plan.plan.rows.row_work

    def __dealloc__(self):
        free(self.members)

    def predict(self, cnp.ndarray features not None, int n_threads):
        cdef EnsemblePass p = self.shape
        cdef index first, n_rows = len(features)
        cdef cnp.ndarray outputs = cnp.PyArray_ZEROS(2, [n_rows, p.n_out], cnp.NPY_FLOAT64, False)
        p.features = doubles_of(features, n_rows * self.members.job.problem.encoded.n_features)
        p.outputs = <double*>cnp.PyArray_DATA(outputs)
        cdef index task_work = self.tuning.task_work
        n_threads = max(min(n_threads, n_rows * self.row_work // task_work, n_rows, MAX_THREADS), 1)
        p.block_rows = max(min(p.block_rows, ceil_div(n_rows, n_threads)), 1)
        cdef index round_rows = 16 * n_threads * p.block_rows
        cdef cnp.ndarray scratch = large_enough(idle_buffer(), n_threads * p.thread_size)
        p.scratch = aligned_start(scratch)

        cdef Pacer pacer = enter_kernels(INFINITY)
        try:
            with nogil:
                for first from 0 <= first < n_rows by round_rows:
                    p.rows = Selection(NULL, first, min(round_rows, n_rows - first))
                    run_tasks(ensemble_task, &p, ceil_div(p.rows.count, p.block_rows), n_threads)
                    out_of_time(&pacer, p.rows.count * self.row_work)
        finally:
            leave_kernels(&pacer)
        return_scratch(scratch)
        return outputs
