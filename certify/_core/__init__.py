"""What every other package shares. Its modules are imported directly.

- Validation: arguments.py (scalars), rows.py and labels.py (arrays), columns.py (names), settings.py (where
  and how a call runs), limits.py (sizes).
- Arrays of any size: arrays.py (their types), slices.py (passes over rows), spilling.py, identical.py.
- Mathematics that both a bound and its verifier need: statistics.py, vertex_cover.py.
- What a user is told: results.py (the base class of all results), assumptions.py, wording.py, options.py,
  data_warnings.py, terminal.py, plotting.py, by_label.py.
- Stored files: saving.py writes them, and documents.py opens them.
"""
