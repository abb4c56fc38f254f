# `Stepper` of fastnn/backends/interface.py, which also runs the epochs of `Passes.descend`.

@cython.final
@cython.auto_pickle(False)
cdef class Stepper:
    cdef Passes passes
    cdef object rule
    cdef object state
    cdef tuple training  # see `Passes.plan`
    cdef tuple arrays  # that `descent` points into
    cdef const double* dropout
    cdef Descent descent
    cdef NativePlan plan
    cdef cnp.ndarray scratch
    cdef object pending  # the inputs of a `forward` that awaits its `backward`, or None
    cdef bint running

    def __cinit__(self, Passes passes not None, rule, state, frozen, penalties):
        cdef Update* u = &self.descent.update
        cdef index n_hidden = len(passes.architecture.activations)
        cdef bint drops = any(rule.dropout)
        dropout = np.array(rule.dropout, np.float64) if drops else None
        self.passes, self.rule, self.state = passes, rule, state
        self.training = frozenset(frozen), drops, rule.clip_norm > 0
        self.arrays = velocity, variance, _, _ = state.velocity, state.variance, penalties, dropout
        if drops:
            self.dropout = doubles_of(dropout, n_hidden)
        u.method, u.params = METHODS[rule.method], passes.problem.params
        u.momentum, u.beta2, u.epsilon = rule.momentum, rule.beta2, rule.epsilon
        u.penalties = reals_of(penalties, passes.n_params)
        if u.method != PLAIN:
            u.velocity = writable_reals(velocity, passes.n_params)
        if u.method == ADAM:
            u.variance = writable_reals(variance, passes.n_params)
        self.descent.penalty_per_batch = rule.penalty_per_batch
        self.descent.weight_decay, self.descent.clip_norm = rule.weight_decay, rule.clip_norm

    cdef int reserve(self) except -1:
        """Its scratch serves one call at a time. Whoever reserves it sets `running` back."""
        if self.running:
            raise RuntimeError("a stepper cannot be used by two threads at once")
        self.running = True
        return 0

    cdef int prepare(self, Purpose purpose, index rows, int n_threads, bint shuffled) except -1:
        """Plan the job that has just been started."""
        cdef Descent* d = &self.descent
        cdef Job* job = &d.job
        cdef NativePlan plan = self.passes.plan(
            &job.problem, purpose, rows, n_threads, shuffled, self.training
        )
        cdef bint is_new = plan is not self.plan
        self.pending = self.plan = None
        self.scratch = equip(job, plan, self.scratch)
        self.plan, d.trial = plan, &plan.trial
        job.problem.dropout, job.problem.seed = self.dropout, self.state.seed
        job.progress.step = self.state.n_steps
        d.gradient = job.progress.scratch + job.plan.scratch.own_gradient_at
        d.penalty = self.rule.penalty
        d.row_share = 1 if job.problem.weights.data else 1 / self.rule.mean_weight
        if is_new:
            clear_gradient(d)
        return 0

    cdef update(self, double rate):
        """One step on all of the job's rows. None if they turn out to be bad input."""
        cdef Descent* d = &self.descent
        cdef Selection rows = Selection(NULL, 0, d.job.problem.inputs.rows)
        cdef Pacer pacer = enter_kernels(INFINITY)
        cdef double objective
        try:
            with nogil:
                objective = take_step(d, rows, rate, &pacer)
        except BaseException:
            clear_gradient(d)
            raise
        finally:
            self.passes.leave(&pacer)
        self.state.n_steps = d.job.progress.step
        return None if d.job.progress.found_bad_input else objective

    cdef bint attach_plain_targets(self, Y) except -1:
        """Whether Y is an array of targets or of class indices, of the shape that X needs."""
        cdef Problem* problem = &self.descent.job.problem
        if not cnp.PyArray_CheckExact(Y) or not 1 <= (<cnp.ndarray>Y).ndim <= 2:
            return False
        if not is_numeric(Y):
            return False
        problem.targets = as_table(Y)
        problem.labelled = problem.targets.cols == 1 and self.passes.n_out > 1
        if problem.targets.rows != problem.inputs.rows:
            return False
        if problem.labelled:
            return problem.highest_target == 1  # only the cross-entropies take class indices
        return problem.targets.cols == self.passes.n_out

    def step(self, X, Y, double rate, int n_threads):
        cdef Problem* problem = &self.descent.job.problem
        if not is_clean(X, self.passes.n_in):
            return None
        self.reserve()
        try:
            self.passes.start(&self.descent.job, X)
            self.pending = None
            if not self.attach_plain_targets(Y):
                return None
            problem.checks_inputs = problem.checks_targets = True
            self.prepare(DESCEND, problem.inputs.rows, n_threads, False)
            return self.update(rate)
        finally:
            self.running = False

    def step_checked(self, data, double rate, int n_threads):
        self.reserve()
        try:
            self.pending = None
            _held = self.passes.start_on_data(&self.descent.job, data, self.rule.mean_weight)
            self.prepare(DESCEND, self.descent.job.problem.inputs.rows, n_threads, False)
            return self.update(rate)
        finally:
            self.running = False

    def forward(self, X, int n_threads):
        cdef Job* job = &self.descent.job
        if cnp.PyArray_Check(X) and not is_clean(X, self.passes.n_in):
            return None
        self.reserve()
        try:
            self.pending = None
            held = self.passes.start(job, X)
            job.problem.checks_inputs = True
            self.prepare(DESCEND_BY_HAND, job.problem.inputs.rows, n_threads, False)
            logits = self.run_forward()
            if job.progress.found_bad_input:
                return None
            self.pending = held
            return logits
        finally:
            self.running = False

    cdef cnp.ndarray run_forward(self):
        cdef Job* job = &self.descent.job
        cdef Selection rows = Selection(NULL, 0, job.problem.inputs.rows)
        cdef cnp.ndarray logits = new_array(2, [rows.count, self.passes.n_out])
        cdef real* target = <real*>cnp.PyArray_DATA(logits)
        cdef Gradient none = Gradient(NULL, NULL)
        cdef Pacer pacer = enter_kernels(INFINITY)
        start_timing(job, self.descent.trial)  # for its choice of threads
        try:
            with nogil:
                run_batch(job, rows, &none, target, &pacer)
        finally:
            self.passes.leave(&pacer)
        return logits

    def backward(self, d_logits, double rate, int _n_threads):
        cdef Job* job = &self.descent.job
        if self.pending is None or not is_clean(d_logits, self.passes.n_out):
            return None
        if len(d_logits) != job.problem.inputs.rows:
            return None
        self.reserve()
        try:
            job.problem.given_deltas = as_table(d_logits)
            job.progress.found_bad_input = False
            self.descent.penalty = self.rule.penalty
            objective = self.update(rate)
            if objective is not None:
                self.pending = None
            return objective
        finally:
            self.running = False

    cdef list run_epochs(self, data, const index[::1] order, rates, double seconds, int n_threads):
        cdef Descent* d = &self.descent
        _held = self.passes.start_on_data(&d.job, data, self.rule.mean_weight)
        cdef index n_rows = d.job.problem.inputs.rows, n_done = 0
        cdef const double[:, ::1] schedule = rates.reshape(len(rates), -1)
        cdef double[::1] losses = np.empty(schedule.shape[0])
        cdef index[::1] shuffled
        cdef Epoch epoch = Epoch(
            NULL, NULL, min(self.rule.batch_size, n_rows), NULL, schedule.shape[1]
        )
        if order is not None:
            epoch.order = &order[0]
        elif self.rule.shuffle and epoch.batch_size < n_rows:
            shuffled = np.empty(n_rows + 1, np.intp)
            epoch.order = epoch.shuffled = &shuffled[0]
        self.scratch = idle_buffer()
        self.prepare(DESCEND, epoch.batch_size, n_threads, epoch.order != NULL)

        cdef Pacer pacer = enter_kernels(monotonic() + seconds)
        cdef bint going = True
        try:
            with nogil:
                while going and n_done < schedule.shape[0]:
                    epoch.rates = &schedule[n_done, 0]
                    going = run_epoch(d, &epoch, &losses[n_done], &pacer)
                    n_done += 1
        finally:
            self.passes.leave(&pacer)
            self.state.n_steps = d.job.progress.step
        return_scratch(self.scratch)
        return losses.base[:n_done].tolist()
