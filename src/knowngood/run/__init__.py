"""Many cells: what can be reused, in which order the rest run and where, and searches along an axis.

`matrix.run_matrix` tells the story. What happens inside a cell is `cell`'s business, and nothing here prints.
"""
