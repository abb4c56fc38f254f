"""Steps and whole epochs of gradient descent, without Python."""

from libc.math cimport NAN, isfinite, pow, sqrt
from libc.string cimport memset

from fastnn._kernels.data.shuffle cimport shuffle
from fastnn._kernels.data.table cimport Selection, part_of
from fastnn._kernels.layers.block cimport Block, Destination, Job, Plan, start_block
from fastnn._kernels.passes.gradient cimport run_batch
from fastnn._kernels.passes.network cimport backward, forward
from fastnn._kernels.passes.score cimport score_block
from fastnn._kernels.passes.sweep cimport MEASURE, UPDATE, Gradient, sweep
from fastnn._kernels.passes.threading cimport end_timing, start_timing
from fastnn._kernels.plan.structs cimport TensorPlan
from fastnn._kernels.simd.counting cimport index
from fastnn._kernels.simd.vector cimport real
from fastnn._kernels.threads.pacer cimport Pacer, out_of_time
from fastnn._kernels.threads.trial cimport Trial
from fastnn._kernels.updates.rules cimport ADAM, Update

cdef struct Descent:
    Job job
    Trial* trial
    Update update
    real* gradient  # (n_params,), unless the plan applies each part as it is made
    double row_share  # what one row's loss counts for, before dividing by the batch's size
    double penalty
    bint penalty_per_batch
    double weight_decay
    double clip_norm

cdef struct Epoch:
    const index* order  # (rows,), or NULL
    index* shuffled  # the same, if it is to be drawn anew for each epoch
    index batch_size
    const double* rates  # (n_rates,): at evenly spaced points from the epoch's start to its end
    index n_rates


cdef inline void clear_gradient(const Descent* d) noexcept nogil:
    """Zero the tensors that a step expects to find so."""
    cdef const TensorPlan* first = d.job.plan.tensors
    if first.kept_clear:
        memset(d.gradient + first.offset, 0, first.size * sizeof(real))


cdef inline void set_coefficients(Descent* d, index n_rows, double rate) noexcept nogil:
    cdef Update* u = &d.update
    cdef double count = d.job.progress.step + 1
    u.scale = 1 if d.job.problem.given_deltas.data else d.row_share / n_rows
    u.penalty = d.penalty / n_rows if d.penalty_per_batch else d.penalty
    u.shrink = 1 - rate * d.weight_decay
    u.rate = rate
    if u.method == ADAM:  # corrects the moments for their start at zero
        u.rate *= sqrt(1 - pow(u.beta2, count)) / (1 - pow(u.momentum, count))


cdef inline double update_once(
    Descent* d, Selection batch, double rate, Pacer* pacer
) except? -1 nogil:
    cdef Job* job = &d.job
    cdef Update* u = &d.update
    cdef bint fused = job.plan.whole.fuses_update
    cdef Gradient gradient = Gradient(d.gradient, NULL)
    cdef Destination in_place = Destination(NULL, False, False, u, 0)
    cdef double loss, squares, penalty, norm = 0
    cdef Block b
    set_coefficients(d, batch.count, rate)
    penalty = u.penalty

    if fused:
        start_block(&b, job, batch, 0, 0, 0)
        if not job.plan.whole.keeps_blocks:
            forward(&b)
        loss = u.scale * score_block(&b)
    else:
        loss = u.scale * run_batch(job, batch, &gradient, NULL, pacer)
    if d.clip_norm:
        norm = sqrt(sweep(job, &gradient, MEASURE, u))
    if job.progress.found_bad_input or not isfinite(loss + norm):
        clear_gradient(d)
        return NAN
    if norm > d.clip_norm:
        u.scale *= d.clip_norm / norm
        u.penalty *= d.clip_norm / norm

    if fused:
        backward(&b, &in_place)
        squares = in_place.squares
    else:
        squares = sweep(job, &gradient, UPDATE, u)
    job.progress.step += 1
    return loss + 0.5 * penalty * squares


cdef inline double take_step(
    Descent* d, Selection batch, double rate, Pacer* pacer
) except? -1 nogil:
    """One update. Returns the batch's objective from before it, or NaN on divergence."""
    cdef double start = start_timing(&d.job, d.trial)
    cdef double objective = update_once(d, batch, rate, pacer)
    end_timing(&d.job, d.trial, start, batch.count)
    return objective


cdef inline double rate_at(const Epoch* epoch, double share_done) noexcept nogil:
    if epoch.n_rates == 1:
        return epoch.rates[0]
    cdef double place = share_done * (epoch.n_rates - 1)
    cdef const double* before = epoch.rates + <index>place
    return before[0] + (place - <index>place) * (before[1] - before[0])


cdef inline int run_epoch(
    Descent* d, const Epoch* epoch, double* mean_loss, Pacer* pacer
) except -1 nogil:
    """Returns whether to go on: not after divergence, nor past the deadline."""
    cdef const Plan* plan = d.job.plan
    cdef Selection batch, rows = Selection(epoch.order, 0, d.job.problem.inputs.rows)
    cdef index work, done = 0
    cdef double total = 0
    cdef bint going = True
    if epoch.shuffled:
        shuffle(epoch.shuffled, rows.count, d.job.problem.seed, d.job.progress.step)
    while going and done < rows.count:
        batch = part_of(rows, done, epoch.batch_size)
        total += batch.count * take_step(d, batch, rate_at(epoch, done / <double>rows.count), pacer)
        done += batch.count
        work = batch.count * plan.rows.row_work + plan.whole.update_work
        going = isfinite(total) and not out_of_time(pacer, work)
    mean_loss[0] = total / done
    return going
