"""Programs and scripts written against commit 7d57a61 keep working. surface.json describes that commit."""

import builtins
import inspect
import json
import warnings
from importlib import import_module
from pathlib import Path

import pytest

from certify._cli.flags import Attack
from tests.release import surface

RELEASE = json.loads(Path(__file__).with_name("surface.json").read_text())


def breaks(released, function):
    """The ways in which a call that suited the released signature could now fail, or mean something else."""
    old = inspect.signature(eval(f"lambda {released[1:-1]}: None")).parameters
    new = inspect.signature(function).parameters
    found = [f"{name} is gone" for name in old if name not in new]
    for position, (name, now) in enumerate(new.items()):
        if name not in old:
            if now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD):
                found.append(f"{name} is new and required")
            continue
        then = old[name]
        if now.kind not in (then.kind, now.POSITIONAL_OR_KEYWORD):
            found.append(f"{name} is now {now.kind.description}")
        elif then.kind <= then.POSITIONAL_OR_KEYWORD and list(old).index(name) != position:
            found.append(f"{name} has moved")
        if then.default is not then.empty and now.default != then.default:
            found.append(f"the default of {name} has changed")
    return found


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda X, y=0, z=1, new=2, *, norm="inf", newer=3: None, []),
        (lambda X, y, z=1: None, ["norm is gone"]),
        (lambda X, y, z=1, *, norm="inf", new: None, ["new is new and required"]),
        (lambda X, y, *, z=1, norm="inf": None, ["z is now keyword-only"]),
        (lambda X, y, new=0, z=1, *, norm="inf": None, ["z has moved"]),
        (lambda X, y, z=1, *, norm=None: None, ["the default of norm has changed"]),
    ],
)
def test_each_kind_of_break_is_seen(function, expected):
    assert breaks("(X, y, z=1, *, norm='inf')", function) == expected


@pytest.mark.parametrize("path", RELEASE["names"])
def test_name(path):
    module, _, name = path.rpartition(".")
    value, released = getattr(import_module(module), name), RELEASE["names"][path]
    assert name in import_module(module).__all__
    if released.startswith("("):
        assert breaks(released, value) == []
    else:
        assert getattr(builtins, released) in value.__mro__


@pytest.fixture(scope="module")
def instances(tmp_path_factory):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # These are about the data.
        return surface.instances(tmp_path_factory.mktemp("release"))


def test_results(instances):
    """One test, so that parallel workers do not each make every result."""
    found = []
    for path, members in RELEASE["members"].items():
        start, *steps = path.split(".")
        instance = instances[start]
        for step in steps:
            instance = surface.part_of(getattr(instance, step))
        for name, released in members.items():
            if not hasattr(instance, name):
                found.append(f"{path}.{name} is gone")
            elif released.startswith("("):
                found += [f"{path}.{name}: {fault}" for fault in breaks(released, getattr(instance, name))]
            elif not isinstance(getattr(instance, name), surface.KINDS.get(released, object)):
                found.append(f"{path}.{name} is no longer {released}")
    assert found == []
    classes = {path.rpartition(".")[2] for path, entry in RELEASE["names"].items() if entry == "object"}
    assert classes - set(RELEASE["members"]) == {"Learner"}  # A protocol, which has no instances.


@pytest.mark.parametrize("command", RELEASE["commands"])
def test_command(command):
    released, flags = RELEASE["commands"][command], surface.commands()[command]
    for name, then in released.items():
        now = flags[name]
        assert now.get("takes") == then.get("takes"), name
        assert set(now.get("choices", then.get("choices", ()))) >= set(then.get("choices", ())), name
        assert "choices" in then or "choices" not in now, name
        # A threat file may now set the norm, so that flag's default is looked up later.
        default = Attack().as_threat().norm.removeprefix("l") if name == "--norm" else now.get("default")
        assert then.get("required") or default == then.get("default"), name
    required = {name for name, flag in flags.items() if flag.get("required")}
    assert required <= {name for name, flag in released.items() if flag.get("required")}
