"""Which faults in the verifier and the bounds the tests miss: python -m bench.mutation [PART ...]

cosmic-ray makes the mutants, and each `require` is also switched off in turn. Lines that only make words
are left alone. The survivors are printed, for a reader to judge whether they could overclaim. Linux only.
"""

import ast
import difflib
import os
import re
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from importlib import import_module
from itertools import count
from pathlib import Path

import pytest
from cosmic_ray.mutating import mutate_code
from cosmic_ray.operators.provider import OperatorProvider

ROOT = Path(__file__).parents[1]
PARTS = {
    "checks": (
        "_certificates/checks _certificates/binding _certificates/verifier",
        "certificates backdoors/test_cliques.py tradeoff/test_certificates.py tradeoff/test_counts.py",
    ),
    "limits": ("_core/statistics", "core/test_statistics.py"),
    "claims": (
        "_certificates/claims _data/splits",
        "release/test_version2.py certificates/test_verify.py floor/test_results.py tradeoff/test_results.py",
    ),
    "noise": (
        "_label_noise/sharp _label_noise/sample_sizes",
        "label_noise/test_sharp.py label_noise/test_counts.py",
    ),
}
SWAPS = "Lt_LtE LtE_Lt Gt_GtE GtE_Gt Eq_GtE Add_Sub Sub_Add Div_Mul Mul_Div"
OPERATORS = re.compile(rf"Replace(Comparison|Binary)Operator_({'|'.join(SWAPS.split())})|ReplaceAndWithOr")
WORDING = re.compile(r"_(lines?|details|fits|demand|table_\w+|plain_floor|forced|probes)|plot|__repr__")


def mutants(source: str) -> Iterator[tuple[int, str, str]]:
    """The line, its new text, and the whole new source."""
    wording = {
        line
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef) and WORDING.fullmatch(node.name)
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }
    changed = [
        f"{source[: call.end()]}True or {source[call.end() :]}"
        for call in re.finditer(r"  require\(\s*", source)
    ]
    for name in filter(OPERATORS.fullmatch, provider := OperatorProvider()):
        for occurrence in count():
            if (mutant := mutate_code(source, provider[name](), occurrence)) is None:
                break
            changed.append(mutant)
    for mutant in changed:
        lines = mutant.splitlines()
        line = difflib.SequenceMatcher(None, source.splitlines(), lines).get_opcodes()[0][2]
        if line + 1 not in wording:
            yield line + 1, lines[line].strip(), mutant


class KillersFirst:
    """A test that has killed one mutant often kills the next."""

    notes = Path("killers.txt")

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        killers = {name: -place for place, name in enumerate(self.notes.read_text().splitlines(), 1)}
        items.sort(key=lambda item: killers.get(item.nodeid, 0))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.notes.write_text(f"{self.notes.read_text()}{report.nodeid}\n")


def seconds_to_pass(tests: str, most_seconds: int = 1000) -> float | None:
    """In a fork, which has the libraries loaded already, and imports certify anew."""
    if not os.fork():
        resource.setrlimit(resource.RLIMIT_CPU, (most_seconds, most_seconds))  # A mutant may loop for ever.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        flags = ["-xq", "--tb=no", "--assert=plain", "--hypothesis-profile=unshrunk"]
        os._exit(pytest.main([*flags, *(f"tests/{name}" for name in tests.split())], [KillersFirst()]))
    _, status, usage = os.wait3(0)
    return None if status else usage.ru_utime


def main(parts: list[str]) -> None:
    for library in ("certify_kernels.cpu", "matplotlib.figure", "pandas", "scipy.stats", "sklearn.ensemble"):
        import_module(library)
    with tempfile.TemporaryDirectory() as copy, chdir(copy):
        for folder in ("certify", "tests"):
            shutil.copytree(ROOT / folder, folder)
        shutil.copy(ROOT / "pyproject.toml", copy)
        sys.path.insert(0, copy)
        KillersFirst.notes.touch()
        for modules, tests in map(PARTS.__getitem__, parts):
            usual = seconds_to_pass(tests)
            assert usual, f"{tests} fail with no mutant"
            for path in (Path("certify", f"{module}.py") for module in modules.split()):
                source, n_killed = path.read_text(), 0
                for stamp, (line, text, mutant) in enumerate(found := list(mutants(source))):
                    path.write_text(mutant)
                    os.utime(path, (stamp, stamp))  # Or Python could take the last mutant's bytecode.
                    if seconds_to_pass(tests, int(2 * usual) + 5):
                        print(f"{path}:{line}: {text}", flush=True)
                    else:
                        n_killed += 1
                path.write_text(source)
                print(f"{path}: {n_killed} of {len(found)} killed", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(PARTS))
