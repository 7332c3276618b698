"""How well planted rows and wrong labels are found.

`detection.py` runs each of `attacks.py` on each of `sources.py`, and counts those that fool `victims.py`.
`hard_cases.py` has further attacks, and `images.py` sets the search beside its peers. `alarms.py` counts the
false alarms, and `speed.py` takes the time. The `repair` scripts measure the ranking of wrong labels.
"""
