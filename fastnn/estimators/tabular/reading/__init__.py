"""From a table as people have it to a matrix of features.

`detection.py` decides once, in `fit`, how each column is read. `schema.py` only applies that, one
value at a time, so a row's features never depend on the rows beside it.
"""
