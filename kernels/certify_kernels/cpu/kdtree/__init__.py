"""The search for rows that span few dimensions: a k-d tree of the rows themselves.

search.py      is the entry point: KDTreeSearch builds the tree and runs one task of queries
ordering.py    sorts the rows by median splits; the sketch search uses it too
tree.py        stores the tree for SIMD, with eight boxes to a node and 32 rows to a leaf
nearest.py     finds nearest rows, for batches of 512 neighbouring queries
radius.py      finds counts and pairs, for one query at a time
"""
