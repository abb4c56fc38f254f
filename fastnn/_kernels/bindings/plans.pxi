# Plans as structs, and the scratch memory that they lay out.

cdef enum:
    MAX_IDLE_BYTES = 256 << 20
    MAX_IDLE_BUFFERS = 4

cdef dict ACTIVATION_CODE = activations_by_name()
cdef dict LOSS_CODE = losses_by_name()
cdef list IDLE_BUFFERS = []  # scratch is kept for the next pass, which saves the page faults


cdef void* allocate(index count, size_t size) except NULL:
    cdef void* memory = calloc(count, size)
    if memory == NULL:
        raise MemoryError("cannot allocate a plan for this network")
    return memory


@cython.final
@cython.auto_pickle(False)
cdef class NativePlan:
    cdef Plan plan
    cdef Trial trial
    cdef readonly object source

    def __cinit__(self, source):
        cdef Plan* plan = &self.plan
        self.source = source
        plan.whole = as_fields(source.whole)
        plan.rows = as_fields(source.rows)
        plan.scratch = as_fields(source.scratch)
        plan.n_layers, plan.n_tensors = len(source.layers), len(source.tensors)
        plan.layers = <LayerPlan*>allocate(plan.n_layers, sizeof(LayerPlan))
        plan.kinds = <LayerKind*>allocate(plan.n_layers, sizeof(LayerKind))
        plan.activations = <Activation*>allocate(plan.n_layers, sizeof(Activation))
        plan.tensors = <TensorPlan*>allocate(plan.n_tensors, sizeof(TensorPlan))
        for i, layer in enumerate(source.layers):
            plan.layers[i] = as_fields(layer)
            plan.kinds[i] = kind_named(layer.kind)
            plan.activations[i] = <Activation><size_t>ACTIVATION_CODE[layer.activation]
        for i, tensor in enumerate(source.tensors):
            plan.tensors[i] = as_fields(tensor)

    def __dealloc__(self):
        free(self.plan.layers)
        free(self.plan.kinds)
        free(self.plan.activations)
        free(self.plan.tensors)


@functools.lru_cache(512)
def native_plan(architecture, request, machine):
    return NativePlan(make_plan(architecture, request, machine))


cdef inline index rounded_up_roughly(index count) noexcept:
    """To four significant bits, so that similar sizes share a plan."""
    cdef index step = 1
    while count > 16 * step:
        step *= 2
    return (count + step - 1) & -step


cdef inline real* aligned_start(cnp.ndarray buffer) noexcept:
    return <real*>((<size_t>cnp.PyArray_DATA(buffer) + 63) & ~<size_t>63)


cdef cnp.ndarray large_enough(cnp.ndarray buffer, index n_reals):
    """That buffer, or a new one. numpy asks the system for huge pages."""
    cdef index n_bytes = n_reals * sizeof(real) + 64
    if buffer is None or buffer.shape[0] < n_bytes:
        return np.zeros(n_bytes, np.uint8)
    return buffer


cdef cnp.ndarray idle_buffer():
    return IDLE_BUFFERS.pop() if IDLE_BUFFERS else None


cdef cnp.ndarray equip(Job* job, NativePlan plan, cnp.ndarray buffer):
    """Give a job its plan, and scratch that lives as long as the result: `buffer` if it fits."""
    buffer = large_enough(buffer, plan.plan.scratch.size)
    job.plan, job.progress.scratch = &plan.plan, aligned_start(buffer)
    job.progress.packed_weights = job.progress.scratch + plan.plan.scratch.packed_weights_at
    return buffer


cdef cnp.ndarray packed_for(Job* job, NativePlan plan):
    """Give a job its plan, and packed weights that live as long as the result."""
    cdef cnp.ndarray packed = large_enough(None, plan.source.packed_size)
    job.plan, job.progress.packed_weights = &plan.plan, aligned_start(packed)
    job.progress.n_threads = 1
    pack_weights(job)
    return packed


cdef return_scratch(cnp.ndarray buffer):
    cdef index n_bytes = buffer.shape[0]
    for idle in IDLE_BUFFERS:
        n_bytes += (<cnp.ndarray>idle).shape[0]
    if n_bytes <= MAX_IDLE_BYTES and len(IDLE_BUFFERS) < MAX_IDLE_BUFFERS:
        IDLE_BUFFERS.append(buffer)
