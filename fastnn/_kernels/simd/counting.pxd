"""Arithmetic on sizes and positions."""

ctypedef Py_ssize_t index

cdef struct Span:
    index first
    index count


cdef inline index ceil_div(index count, index size) noexcept nogil:
    return (count + size - 1) // size


cdef inline index round_up(index count, index size) noexcept nogil:
    return ceil_div(count, size) * size


cdef inline index even_size(index total, index limit, index multiple) noexcept nogil:
    """The size of the fewest equal parts that respect the limit, rounded up to a multiple."""
    if total <= limit:
        return total
    cdef index n_parts = ceil_div(total, limit)
    return round_up(ceil_div(total, n_parts), multiple)


cdef inline Span nth_part(index total, index n_parts, index number, index multiple) noexcept nogil:
    """One of `n_parts` nearly equal parts, each of which starts at a multiple. It may be empty."""
    if n_parts == 1:
        return Span(0, total)
    cdef index n_groups = ceil_div(total, multiple)
    cdef index first = n_groups * number // n_parts * multiple
    cdef index stop = n_groups * (number + 1) // n_parts * multiple
    return Span(first, min(stop, total) - first)
