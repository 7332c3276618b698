"""The speed of the kernels.

`scans.py` times them on `tables.py` beside `peers.py`, and `limits.py` beside the peak rate of one core.
`startup.py` times compiling and importing. `gpu.py` runs everything that needs a GPU.
"""
