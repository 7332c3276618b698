"""What a program can see of the library, described with public names only."""

import inspect
import numbers
from enum import EnumType
from importlib import import_module, metadata
from typing import get_args

import numpy as np
import typer

import certify

MODULES = ("certify", "certify.corrupt", "certify.datasets", "certify.torch")
# The other classes are results, which the calls create, and warnings.
BUILT_BY_USERS = """
    Dataset RobustLoss RobustLinearClassifier PrunedNearestNeighbor AdversarialTrainer LongTailNoise
    GappedSegment LongTail NoisySample Sphere TShapedClassifier ThinSlab TwoCubes
"""
KINDS = {
    "bool": bool | np.bool_,
    "int": numbers.Integral,
    "number": numbers.Real,
    "str": str,
    "array": np.ndarray,
    "tuple": tuple,
    "dict": dict,
}
SPECIAL_METHODS = ("__call__", "__float__", "__len__", "_repr_html_")


def written(function):
    """The signature without annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def names():
    """A signature for what is called, and the built-in ancestor for any other class."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value) and name not in BUILT_BY_USERS.split():
                entry = next(base.__name__ for base in value.__mro__ if base.__module__ == "builtins")
            else:
                entry = written(value)
            found[f"{module.__name__}.{name}"] = entry
    return found


def members(path, instance):
    """Each attribute's kind or signature, for the instance and for the results nested in it."""
    inherited = {
        name for base in type(instance).__mro__ if base.__module__.startswith("sklearn") for name in dir(base)
    } - {"get_params", "set_params", "score"}
    own, nested = {}, {}
    for name in dir(instance):
        if name in inherited or name.endswith("_request") or (name[0] == "_" and name not in SPECIAL_METHODS):
            continue
        value = getattr(instance, name)
        kind = next((kind for kind, types in KINDS.items() if isinstance(value, types)), "any")
        own[name] = written(value) if inspect.ismethod(value) else kind
        part = part_of(value)
        if type(part).__module__.startswith("certify."):
            nested |= members(f"{path}.{name}", part)
    return {path: own, **nested}


def part_of(value):
    return value[0] if isinstance(value, tuple) and value else value


def entry_point():
    (script,) = metadata.entry_points(group="console_scripts", name="certify")
    return script


def choices_in(annotation):
    if isinstance(annotation, EnumType):
        return [member.value for member in annotation]
    return [choice for part in get_args(annotation) for choice in choices_in(part)]


def commands():
    """For each command, its arguments in order, then each spelling of each flag, with its default."""
    group = typer.main.get_command(import_module(f"{entry_point().module}.app").app)
    found = {}
    for name, command in {"": group, **group.commands}.items():
        found[name] = flags = {}
        for position, one in enumerate(one for one in command.params if one.param_type_name == "argument"):
            flags[f"argument {position + 1}"] = {"required": one.required}
        for one in (one for one in command.params if one.param_type_name == "option"):
            takes = "nothing" if one.is_flag else "values" if one.multiple else "a value"
            listed = choices_in(inspect.signature(command.callback).parameters[one.name].annotation)
            choices = {"choices": listed} if listed else {}
            default = {"required": True} if one.required else {"default": one.default}
            flags |= {key: {"takes": takes, **default, **choices} for key in [*one.opts, *one.secondary_opts]}
    return found


def instances(folder):
    """One of each public class, with its optional parts filled in, and what `verify` returns."""
    import torch

    from certify import corrupt, datasets
    from certify.torch import AdversarialTrainer, pgd

    X, X_test = np.random.default_rng(0).random((2, 300, 2))
    clean, y_test = (X[:, 0] > 0.5).astype(int), (X_test[:, 0] > 0.5).astype(int)
    y, tested = corrupt.uniform_noise(clean, 0.1), {"X_test": X_test, "y_test_clean": y_test}
    linear = certify.RobustLinearClassifier(0.01).fit(X, clean)
    segment = datasets.GappedSegment(width=100, radius=0.01)
    np.savez(folder / "rows.npz", X=X, y=y, X_test=X_test, y_test=y_test, key=np.arange(300))
    images = np.random.default_rng(0).random((100, 8, 8))
    found = [
        certify.audit(X, y, 0.1, model=linear, noise_rate=0.1, clean_labels=True, **tested),
        certify.read_data(folder / "rows.npz", id="key", trust_test_labels=True),
        certify.risk_floor(X, y, 0.1),
        certify.risk_curve(X, y),
        certify.nearest_other_label(X, y),
        certify.witness_attack(linear, X, y, 0.1, X_test=X_test),
        certify.noise_bound(X, 0.2, noise_rate=0.1, n_train=300, n_classes=2),
        region := certify.choose_region(X, 0.4, target_risk=0.05, noise_rate=0.1, n_classes=2),
        region.frontier,
        certify.forecast(X, clean, 0.1, noise=0.1),
        certify.forecast_sweep(X, clean, 0.1, noises=[0.1], train_sizes=[100]),
        certify.covering_number(X, 0.3),
        certify.dense_balls(X, X[:3], 0.3),
        certify.worst_poisoning(X, 0.1, 2),
        certify.match_poisoner(X, 0.2, 2, noise_rate=0.1),
        certify.proxy_risk(X, [0], 0.1, X_test=X_test),
        certify.conflict_bound(X, y, 0.01),
        screening := certify.screen(X, clean, 0.01, max_loss=0.3, learner=linear, **tested),
        screening.held_out,
        certify.filter_backdoors(X, y, learner=linear),
        certify.fit_filtered(X, y, filter=lambda X, y: y == clean, learner=linear, **tested),
        linear,
        linear.robust_loss(X, y),
        certify.PrunedNearestNeighbor(0.01).fit(X, y),
        certify.memorization_capacity(X * [1, 0], X_test=X_test * [1, 0]),
        certify.sign_change_capacity([0.5], 5),
        certify.backdoor_cost([1, 0], [[-0.5, 0.5]]),
        certify.margin_test(X, y, 0.1),
        corrupt.LongTailNoise(0.1),
        corrupt.add_backdoor(X, clean, corrupt.random_trigger((2,), 0.1), 1, fraction=0.1),
        datasets.class_distances(X, y),
        datasets.LongTail(5, 100),
        datasets.Sphere(3),
        datasets.ThinSlab(),
        datasets.TwoCubes(2, 0.5, 0.2),
        segment,
        sample := segment.sample(50, noise_rate=0.1),
        segment.t_shapes(sample, 0.1),
        pgd(torch.nn.Linear(2, 2), X, y, 0.1, steps=1, restarts=1),
        AdversarialTrainer(lambda: torch.nn.Linear(2, 2), 0.01, epochs=1, steps=1).fit(X, clean),
    ]
    named = {type(one).__name__: one for one in found}
    for name in ("RiskFloor", "RiskCurve", "ConflictBound"):
        named[name].save(folder / "proof.json")
        named[f"verified {name}"] = certify.verify(folder / "proof.json", X, y)
    return named | {"Report of images": certify.audit(images, y[:100], 0.9)}
