"""The time and memory of whole calls on large data.

`growth.py` keeps the number of neighbours fixed as the rows grow, and `fixed_radius.py` lets it grow.
`mapped.py` and `parquet.py` work under a cap on memory. All four draw rows from `datasets.py`. `sparse.py`
times a sparse matrix, and `items.py` texts and images.
"""
