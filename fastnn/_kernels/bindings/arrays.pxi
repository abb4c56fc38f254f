# Views of numpy's arrays for the kernels. Whoever takes a view keeps the array alive.

cdef object DTYPE = np.dtype(np.float32 if SINGLE else np.float64)


cdef void* vector_of(cnp.ndarray vector, index length, int type_number) except NULL:
    if (
        vector is None or cnp.PyArray_TYPE(vector) != type_number
        or cnp.PyArray_SIZE(vector) != length or not cnp.PyArray_ISCARRAY_RO(vector)
    ):
        raise ValueError(f"expected {length} contiguous values of the right dtype")
    return cnp.PyArray_DATA(vector)


cdef const real* reals_of(vector, index length) except? NULL:
    """NULL for None."""
    if vector is None:
        return NULL
    return <real*>vector_of(vector, length, cnp.NPY_FLOAT32 if SINGLE else cnp.NPY_FLOAT64)


cdef real* writable_reals(cnp.ndarray vector, index length) except NULL:
    if vector is None or not cnp.PyArray_ISWRITEABLE(vector):
        raise ValueError(f"expected a writable vector of {length} values")
    return <real*>reals_of(vector, length)


cdef const double* doubles_of(vector, index length) except NULL:
    return <double*>vector_of(vector, length, cnp.NPY_FLOAT64)


cdef inline cnp.ndarray new_array(int ndim, cnp.npy_intp* shape):
    return cnp.PyArray_EMPTY(ndim, shape, cnp.NPY_FLOAT32 if SINGLE else cnp.NPY_FLOAT64, False)


cdef inline bint is_numeric(cnp.ndarray array) noexcept:
    """Whether a `Table` can view it."""
    cdef int kind = cnp.PyArray_TYPE(array)
    return (
        (kind <= cnp.NPY_DOUBLE or kind == cnp.NPY_FLOAT16)
        and cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_ALIGNED) and cnp.PyArray_ISNOTSWAPPED(array)
    )


cdef inline bint is_clean(values, index cols) noexcept:
    """Whether it is a plain numeric array with these columns, and at least one row."""
    if not cnp.PyArray_CheckExact(values):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>values
    return array.ndim == 2 and array.shape[0] > 0 and array.shape[1] == cols and is_numeric(array)


cdef Table as_table(cnp.ndarray array) except *:
    """A view of an aligned numeric array in native byte order. A vector is one column."""
    if array is None or not 1 <= array.ndim <= 2 or not is_numeric(array):
        raise ValueError("expected an aligned vector or matrix of numbers")
    cdef bint flat = array.ndim == 1
    return Table(
        <const char*>cnp.PyArray_DATA(array), array.shape[0], 1 if flat else array.shape[1],
        array.strides[0], cnp.PyArray_ITEMSIZE(array) if flat else array.strides[1],
        array.descr.kind, cnp.PyArray_ITEMSIZE(array), NULL, NULL,
    )


cdef rescale(Table* table, shift, scale):
    table.shift, table.scale = doubles_of(shift, table.cols), doubles_of(scale, table.cols)
    return shift, scale


cdef attach_sparse(Problem* problem, X):
    cdef const index[::1] starts = np.ascontiguousarray(X.indptr, np.intp)
    cdef const int32_t[::1] columns = np.ascontiguousarray(X.indices, np.int32)
    cdef const real[::1] values = np.ascontiguousarray(X.data, DTYPE)
    problem.inputs.rows, problem.inputs.cols = X.shape
    problem.sparse = SparseRows(&starts[0], &columns[0], &values[0])
    return starts, columns, values


cdef attach_input_units(Problem* problem, units, index n_in):
    if problem.inputs.data:
        return rescale(&problem.inputs, units.input_shift, units.input_scale)
    cdef const index[::1] columns = np.flatnonzero(units.input_shift[:n_in])
    offsets = (units.input_shift * units.input_scale)[columns.base].astype(DTYPE)
    scales = units.input_scale.astype(DTYPE)
    problem.rescaling = Rescaling(
        reals_of(scales, n_in), columns.shape[0], &columns[0], reals_of(offsets, columns.shape[0])
    )
    return columns, offsets, scales


cdef attach_target_units(Problem* problem, units, index n_out):
    cdef list held = []
    if units.target_scale is not None:
        held.append(rescale(&problem.targets, units.target_shift, units.target_scale))
    if units.output_weights is not None:
        held.append(np.ascontiguousarray(units.output_weights, DTYPE))
        problem.output_weights = reals_of(held[len(held) - 1], n_out)
    if units.loss_parameters is not None:
        held.append(np.ascontiguousarray(units.loss_parameters, DTYPE))
        problem.loss_parameters = reals_of(held[len(held) - 1], n_out)
    return held


cdef attach_weights(Problem* problem, weights, double unit):
    """They are read as multiples of `unit`, so that their own size cannot overflow `real`."""
    problem.weights = as_table(weights)
    cdef index cols = problem.weights.cols
    return weights, rescale(&problem.weights, np.zeros(cols), np.full(cols, 1 / unit))
