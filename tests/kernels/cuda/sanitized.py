"""Every scan at ragged sizes, in a process of its own for a sanitizer to watch.

python -m tests.kernels.cuda.sanitized gpu
python -m tests.kernels.cuda.sanitized thread|address [PLANTED BUG]
"""

import sys

from certify_kernels.cuda import backend
from certify_kernels.cuda.runtime import load_cupy
from tests.kernels.cuda.cases import VARIANTS, SmallLaunches, assert_scans_equal_brute_force, ragged_tables
from tests.kernels.cuda.emulated_cupy import EmulatedCupy
from tests.kernels.cuda.planted_bugs import RACES, STRAY_ACCESSES


def main(target, bug_name=None):
    bug = (RACES | STRAY_ACCESSES)[bug_name] if bug_name else None
    if target == "gpu":
        load_cupy().cuda.set_allocator(None)  # Inside the pool's large blocks, a stray access looks valid.
    else:
        sys.modules["cupy"] = EmulatedCupy(sanitizer=target, edit=bug)
    backend.Launches, backend._check_once = SmallLaunches, lambda *kernels: None
    for storage, norm in [(bug.storage, bug.norm)] if bug else VARIANTS:
        assert_scans_equal_brute_force(*ragged_tables(storage), norm)
        print(f"{storage} {norm} equals brute force", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
