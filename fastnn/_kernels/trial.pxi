# Whether threads pay on a short pass depends on how far apart and how busy the cores are just now.
# They change no bit, so such passes are timed, and now and then tried the other way.

cdef double WARM_UP_SECONDS = 3e-4  # for workers to wake, and data to move between caches
cdef double PROBE_SECONDS = 4e-4
cdef double SHORTEST_SPELL = 4e-3
cdef double LONGEST_SPELL = 0.1

cdef enum:
    N_TRIALS = 9  # for each doubling of the work from TASK_WORK; past them threads always pay

cdef struct Trial:
    bint alone
    bint probing
    double spell  # seconds between two probes
    double warmed
    double seconds
    double work
    double settled_pace

cdef struct Lap:
    Trial* trial  # NULL when there is no choice
    int n_threads
    index work
    double start


cdef inline Lap start_lap(Job* job, Trial* trials, index rows) noexcept nogil:
    """Sets the job's threads, until `end_lap`."""
    cdef Lap lap = Lap(NULL, job.n_threads, rows * job.row_work + job.update_work, 0)
    cdef int size = 0
    if job.n_threads > 1 and lap.work < TASK_WORK << N_TRIALS:
        while lap.work >= TASK_WORK << (size + 1):
            size += 1
        lap.trial, lap.start = &trials[size], monotonic()
        if lap.trial.alone != lap.trial.probing:
            job.n_threads = 1
    return lap


cdef inline void end_lap(Job* job, Lap lap) noexcept nogil:
    cdef Trial* t = lap.trial
    job.n_threads = lap.n_threads
    if not t:
        return
    if t.warmed < WARM_UP_SECONDS:
        t.warmed += monotonic() - lap.start
        return
    t.seconds += monotonic() - lap.start
    t.work += lap.work
    if t.seconds < (PROBE_SECONDS if t.probing else max(t.spell, SHORTEST_SPELL)):
        return
    if not t.probing:
        t.settled_pace = t.seconds / t.work
    elif t.seconds / t.work < t.settled_pace:
        t.alone, t.spell = not t.alone, SHORTEST_SPELL
    else:
        t.spell = min(4 * max(t.spell, SHORTEST_SPELL), LONGEST_SPELL)
    t.probing, t.warmed, t.seconds, t.work = not t.probing, 0, 0, 0
