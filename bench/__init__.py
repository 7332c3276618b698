"""The benchmarks and experiments behind the figures in the manual. Run a module with `python -m`.

    kernels/     the scans beside their peers, on the CPU and on a GPU
    models/      attacks and proofs on users' models
    triggers/    finding planted and wrong rows
    scale/       how whole calls grow with the data, and data larger than memory
    papers/      the two papers' experiments, and the bounds that build on them
    fetch/       downloads the real data sets

`data.py`, `measuring.py` and `networks.py` are shared by these. `speed.py` is `make bench`, and `mutation.py`
looks for faults that the tests miss.
"""

import os

# A benchmark times the tuned searches, for which a small first run would not wait.
os.environ.setdefault("CERTIFY_COMPILE_AT_ONCE", "1")
