"""Imports run one way, heavy libraries load only when used, and the public names are the documented ones."""

import ast
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from itertools import product
from pathlib import Path
from typing import get_args

import pytest

from certify_kernels import NormName

ROOT = Path(__file__).parents[1]
# A package may import those on the lines below its own.
LAYERS = [
    ["certify.__main__"],
    ["certify._cli"],
    ["certify._report", "certify._verification"],
    ["certify._label_noise", "certify.datasets", "certify.torch", "certify._files"],
    ["certify.corrupt", "certify._repair"],
    ["certify._backdoors", "certify._tolerance"],
    ["certify._learners"],
    ["certify._models"],
    ["certify._bounds"],
    ["certify._backdoors.triggers", "certify._certificates"],
    ["certify._noise_models", "certify._embedding"],
    ["certify._data"],
    ["certify._threat"],
    ["certify._core"],
    ["certify_kernels"],
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
# These need torch, so their packages do not list their names.
TORCH_ENTRIES = ("certify._models.networks", "certify._threat.tensors")


@cache
def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text())))


def imports():
    """Each source module with each name that it imports, at any place in the file."""
    for root, name in [(ROOT, "certify"), (ROOT / "kernels", "certify_kernels")]:
        for path in (root / name).rglob("*.py"):
            parts = path.relative_to(root).with_suffix("").parts
            for node in nodes_of(path):
                if isinstance(node, ast.Import):
                    yield from ((".".join(parts), alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    source = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                    yield from ((".".join(parts), f"{source}.{alias.name}") for alias in node.names)


def package_of(module):
    listed = [package for package in DEPTH if f"{module}.".startswith(f"{package}.")]
    return max(listed, key=len, default=module if module.startswith("certify.") else module.split(".")[0])


def test_imports_run_one_way():
    edges = {
        (package_of(module), package_of(name)) for module, name in imports() if name.startswith("certify")
    }
    assert ("certify._bounds", "certify._core") in edges
    edges = {(user, used) for user, used in edges if user not in (used, "certify.__init__")}
    assert not {(user, used) for user, used in edges if DEPTH[user] >= DEPTH[used]}


def test_a_package_is_entered_only_through_its_own_list_of_names():
    entered = [(module, name, package_of(name)) for module, name in imports() if name.startswith("certify.")]
    crossings = [crossing for crossing in entered if package_of(crossing[0]) != crossing[2]]
    assert len(crossings) > 100
    assert [
        (module, name)
        for module, name, package in crossings
        if name != package
        and name.rpartition(".")[0] not in TORCH_ENTRIES
        and (name.split(".")[-1][0] == "_" or package not in (name.rpartition(".")[0], "certify._core"))
    ] == []


def test_no_modules_import_each_other_in_a_circle():
    modules = {module for module, _ in imports()}
    graph = {module: set() for module in modules}
    for module, name in imports():
        graph[module] |= {name, name.rpartition(".")[0]} & modules
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules) > 100


@pytest.mark.parametrize(
    ("library", "homes"),
    [
        ("transformers", {"certify._embedding"}),
        ("cupy", {"certify_kernels"}),
        ("numba", {"certify_kernels"}),
    ],
)
def test_a_library_stays_in_its_package(library, homes):
    assert {package_of(module) for module, name in imports() if package_of(name) == library} == homes


def test_torch_stays_in_the_modules_for_networks():
    homes = (*TORCH_ENTRIES, "certify._learners.adversarial", "certify._embedding", "certify.torch")
    users = {module for module, name in imports() if package_of(name) == "torch"}
    assert {next((home for home in homes if user.startswith(home)), user) for user in users} == set(homes)


def nodes(root):
    for path in (ROOT / root).rglob("*.py"):
        yield from product([path.relative_to(ROOT)], nodes_of(path))


def knows_the_threat(node):
    """Whether the code reads budgets, or compares with a norm's name or looks one up."""
    if isinstance(node, ast.Attribute):
        return node.attr == "budgets"
    operands = []
    if isinstance(node, ast.Compare):
        operands = [part for side in (node.left, *node.comparators) for part in getattr(side, "elts", [side])]
    elif isinstance(node, ast.Dict):
        operands = node.keys
    elif isinstance(node, ast.MatchValue):
        operands = [node.value]
    return any(isinstance(part, ast.Constant) and part.value in get_args(NormName) for part in operands)


def test_only_the_threat_tests_a_norm_or_reads_a_budget():
    places = {(path, node.lineno) for path, node in nodes("certify") if knows_the_threat(node)}
    outside = {(path, line) for path, line in places if path.parts[1] != "_threat"}
    assert places
    assert not outside


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in nodes("certify") if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_heavy_libraries_load_only_when_used():
    program = "import sys, certify; certify.audit, certify.screen, certify.noise_bound; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "certify._report" in loaded.split()
    assert not {"torch", "cupy", "dask", "pandas", "matplotlib", "sklearn"} & set(loaded.split())


@pytest.mark.parametrize("module", ["certify", "certify.corrupt", "certify.datasets", "certify.torch"])
def test_every_public_name_is_documented(module):
    package, listed = import_module(module), (ROOT / "docs" / "api.md").read_text()
    assert set(re.findall(rf"^::: {module}\.(\w+)$", listed, re.M)) == set(package.__all__)
    # A dataclass that has no docstring gets its signature as one.
    docstrings = {name: getattr(package, name).__doc__ or "" for name in package.__all__}
    assert [name for name, text in docstrings.items() if not text or text.startswith(f"{name}(")] == []


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_benchmarks_that_are_imported_or_documented_exist():
    """Most benchmarks need peers that the tests lack, so they are read and not run."""
    imported = {
        resolve_name("." * node.level + (node.module or ""), ".".join(path.parent.parts))
        for path, node in nodes("bench")
        if isinstance(node, ast.ImportFrom)
    }
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    documented = {name for page in pages for name in re.findall(r"-m (bench[\w.]+\w)", page.read_text())}
    paths = [ROOT.joinpath(*name.split(".")) for name in imported | documented if name.startswith("bench.")]
    assert documented
    assert [path for path in paths if not (path.is_dir() or path.with_suffix(".py").exists())] == []
