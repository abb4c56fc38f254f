# A pass's scratch memory. It is kept for the next pass, which saves the page faults.

cdef enum:
    MAX_KEPT_BYTES = 64 << 20

cdef list IDLE_ARENAS = []


@cython.final
cdef class Arena:
    cdef void* levels
    cdef cnp.ndarray memory  # numpy asks the system for huge pages
    cdef index depth

    def __dealloc__(self):
        free(self.levels)

    cdef void release(self) noexcept:
        if self.memory.shape[0] <= MAX_KEPT_BYTES and len(IDLE_ARENAS) < 4:
            IDLE_ARENAS.append(self)


cdef int grow(void** memory, index n_bytes) except -1:
    free(memory[0])
    memory[0] = calloc(n_bytes, 1)
    if memory[0] == NULL:
        raise MemoryError(f"cannot allocate {n_bytes} bytes of scratch for this network")
    return 0


cdef Arena plan_job(Job* job, Purpose purpose, index rows, bint own_gradient):
    """Plan for batches of up to `rows` rows. The scratch lives as long as the result.

    `job.gradients` holds one gradient for each chunk after the first, then the job's own.
    """
    cdef Arena arena = IDLE_ARENAS.pop() if IDLE_ARENAS else Arena.__new__(Arena)
    cdef index n_blocks, n_gradients = own_gradient, n_bytes
    if arena.depth < job.model.depth:
        grow(&arena.levels, (job.model.depth + 1) * sizeof(Level))
        arena.depth = job.model.depth
    job.purpose, job.levels = purpose, <Level*>arena.levels
    cut_rows(job, rows)
    lay_out(job, rows)

    n_blocks = blocks_at_once(job)
    if purpose == TRAINING:
        n_gradients += job.n_chunks - 1
    n_bytes = sizeof(real) * (
        LINE + n_blocks * job.block_size + job.n_threads * job.thread_size
        + n_gradients * gradient_size(job.model)
    )
    if arena.memory is None or arena.memory.shape[0] < n_bytes:
        arena.memory = np.zeros(n_bytes, np.uint8)
    job.blocks = <real*>((<size_t>cnp.PyArray_DATA(arena.memory) + 63) // 64 * 64)
    job.threads = job.blocks + n_blocks * job.block_size
    job.gradients = job.threads + job.n_threads * job.thread_size
    return arena
