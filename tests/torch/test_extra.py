import subprocess
import sys

import pytest


def test_without_torch_the_import_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import certify; print('fine'); import certify.torch"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "fine\n" and "`torch` extra" in run.stderr.splitlines()[-1]


def test_the_attack_loads_no_scikit_learn():
    pytest.importorskip("torch")
    attack = "certify.torch.pgd(torch.nn.Linear(1, 2), [[0.0], [1.0]], [0, 1], 0.1)"
    code = f"import sys, torch, certify.torch; {attack}; print('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
