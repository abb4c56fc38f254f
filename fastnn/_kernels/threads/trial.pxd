"""Finds out by the clock whether threads pay on a short pass.

That depends on how far apart and how busy the cores are just now. Threads change no bit of a
result, so such passes are timed, and now and then the other way is probed.
"""

from fastnn._kernels.simd.counting cimport index

cdef enum:  # microseconds
    WARM_UP_TIME = 300  # for workers to wake, and data to move between caches
    PROBE_TIME = 400
    SHORTEST_INTERVAL = 4000  # between two probes
    LONGEST_INTERVAL = 100000

cdef struct Trial:
    bint alone  # whether one thread was last found quicker
    bint probing  # whether the other way is being tried
    double interval
    double warm_up_time
    double time
    double rows
    double usual_pace  # time for a row, outside probes


cdef inline bint runs_alone(const Trial* t) noexcept nogil:
    return t.alone != t.probing


cdef inline void record_time(Trial* t, double seconds, index rows) noexcept nogil:
    if t.warm_up_time < WARM_UP_TIME:
        t.warm_up_time += 1e6 * seconds
        return
    t.time += 1e6 * seconds
    t.rows += rows
    t.interval = max(t.interval, <double>SHORTEST_INTERVAL)
    if t.time < (<double>PROBE_TIME if t.probing else t.interval):
        return
    cdef double pace = t.time / t.rows
    if not t.probing:
        t.usual_pace = pace
    elif pace < t.usual_pace:
        t.alone = not t.alone
        t.interval = SHORTEST_INTERVAL
    else:
        t.interval = min(4 * t.interval, <double>LONGEST_INTERVAL)
    t.probing = not t.probing
    t.warm_up_time = t.time = t.rows = 0
