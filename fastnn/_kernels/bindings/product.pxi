# The product by itself, so that tests can hold it to its contract.

cdef Matrix as_matrix(cnp.ndarray array, bint is_scratch) except *:
    cdef Table table = as_table(array)
    if not holds_reals(&table):
        raise ValueError(f"expected a matrix of {DTYPE}")
    cdef Matrix matrix = view_rows(&table, Selection(NULL, 0, table.rows))
    if is_scratch:
        matrix.end = NULL
    return matrix


def multiply_arrays(
    c, a, b, blocking, packed_a, packed_b, *, Start start, Finish finish, bias, gate,
    bint c_is_scratch, packed_in_advance=None,
):
    """See product/contract.pxd. Nothing checks that the caller keeps to it."""
    cdef Product p = product_of(
        as_matrix(c, c_is_scratch), as_matrix(a, False), as_matrix(b, False)
    )
    cdef Blocking k = as_fields(blocking)
    cdef index block
    p.start, p.finish = start, finish
    p.bias, p.gate = as_matrix(bias, False).data, as_matrix(gate, True).data
    if packed_in_advance is not None:
        for block in range(ceil_div(p.b.cols, PACKED_COLS)):
            pack_in_advance(as_matrix(packed_in_advance, True).data, p.b, block, k.bfloat16)
        use_packed_b(&p, as_matrix(packed_in_advance, True).data, k.bfloat16)
    multiply(&p, &k, Workspace(as_matrix(packed_a, True).data, as_matrix(packed_b, True).data))
