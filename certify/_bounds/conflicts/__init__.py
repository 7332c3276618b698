"""The least robust loss that any classifier can have on given rows.

Two rows conflict if their labels differ and their balls meet, so the rows that a classifier loses are a
vertex cover of the conflict graph. `graph.py` lists or samples its edges. `relaxation.py` solves the linear
relaxation, which gives a matching. `cover.py` brackets the least cover, and `bound.py` states the result.
"""
