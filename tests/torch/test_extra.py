import subprocess
import sys


def test_without_torch_the_import_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import certify; print('fine'); import certify.torch"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "fine\n" and "`torch` extra" in run.stderr.splitlines()[-1]
