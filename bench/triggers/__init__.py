"""How well planted rows and wrong labels are found.

`sets.py` makes the poisoned sets. `images.py` and `tables.py` measure what is found in them, `alarms.py` the
false alarms on clean sets, and `speed.py` the time. `repair.py` measures the ranking of wrong labels.
"""
