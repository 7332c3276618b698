"""Predictions that no k training rows can change, and the proof of it.

    X, y
       | Reading (reading.py)       the columns or the frozen encoder, which no row decides
    RowCells (cells.py)             each cell typed by itself, and a hash of each row
       | TolerantClassifier (base.py)
       +-- PartitionClassifier      partition.py; its members are in ridge.py, or estimators.py
       +-- RadiusVoteClassifier     radius.py
    Votes (votes.py)                the counts for each class, and the tolerance that follows
       | poison_tolerance           tolerance.py; attacks.py finds rows that do change a prediction

The proof needs every step to treat a row alike whatever the other rows are. A `Table` does not: one row can
change a column's type, the codes of its categories, and the order of the classes. So training rows never
become a `Sample` here. storing.py saves a model as plain arrays.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
