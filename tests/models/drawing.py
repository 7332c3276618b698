"""A random model from any supported library, in a random pipeline, with its rows and a threat."""

import copy
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn import calibration, ensemble, linear_model, model_selection, svm, tree
from sklearn import preprocessing as pre
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from certify import Threat
from certify._models import read_model
from tests.models.ensembles import LETTERS, catboost, histogram, lightgbm, xgboost

HAS_TEMPERATURE = hasattr(calibration, "_TemperatureScaling")
EXACT = ["trees", "xgboost", "lightgbm", "catboost", "linear"]
FAMILIES = [*EXACT, "neighbours", "perceptron", "torch", "onnx", "wrapped"]


@dataclass
class Case:
    model: Any
    predict: Any
    """The library's own, for rows in the form of X."""
    X: Any
    y: np.ndarray
    threat: Threat
    numbers: np.ndarray
    """The columns u and v of X."""
    budgets: np.ndarray
    rows_with: Any
    """From the places of rows, and new numbers and kinds for them, to rows in the form of X."""
    kinds: list
    """The values of a free category, or [None]."""
    is_plain: bool
    """Nothing about it stands in the way of proofs."""
    story: list
    threshold: float | None = None


class Draw:
    def __init__(self, family, seed, folder):
        self.family, self.seed, self.folder = family, seed, folder
        self.rng, self.story, self.is_plain = np.random.default_rng([seed, FAMILIES.index(family)]), [], True

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def options(self, **choices):
        return {name: self.pick(*values) for name, values in choices.items() if self.rng.random() < 0.5}

    def happens(self, what, chance, is_plain=True):
        if self.rng.random() >= chance:
            return False
        self.story.append(what)
        self.is_plain &= is_plain
        return True

    def case(self):
        rng, family, n_rows = self.rng, self.family, 120
        has_steps = family not in ("torch", "onnx") and self.happens("pipeline", 0.6)
        has_kind = has_steps and self.happens("category", 0.7)
        is_frame = has_kind or (family not in ("torch", "onnx") and self.happens("frame", 0.2))
        takes_blanks = has_steps or family in ("xgboost", "lightgbm", "catboost")
        has_blanks = is_frame and takes_blanks and self.happens("blanks", 0.6)
        dtype = self.pick(np.float64, np.float64, np.float32, np.float64 if has_blanks else np.int64)
        is_large = dtype == np.int64 and not has_steps and family in ("lightgbm", "xgboost", "trees")
        unit, start = (100, 1_700_000_000) if is_large and self.happens("timestamps", 0.8) else (1, 0)

        # Whole numbers put thresholds at the rows, at zero, and at the ends of boxes.
        numbers, codes = rng.integers(-3, 4, (n_rows, 2)).astype(float), rng.integers(0, 4, n_rows)
        if unit > 1 or (dtype != np.int64 and self.happens("fractions", 0.5)):
            numbers += (numbers != 0) * rng.normal(0, 0.3, numbers.shape)
        blank = rng.random(numbers.shape) < 0.2 * has_blanks
        signal = (
            numbers @ rng.normal(size=2) + has_kind * rng.normal(size=4)[codes] + rng.normal(0, 0.5, n_rows)
        )
        signal += ((numbers == 0) & ~blank) @ rng.normal(0, 4, 2) + blank @ rng.normal(0, 4, 2)
        signal += blank[:, 0] * np.nan_to_num(numbers[:, 1]) * rng.normal(0, 2)
        n_classes = self.pick(2, 2, 3)
        y = np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal)
        numbers = (np.where(blank, np.nan, numbers) * unit + start).astype(dtype)
        is_sparse = not (is_frame or has_steps or dtype == np.int64 or family in ("torch", "onnx"))
        is_sparse = is_sparse and family not in ("trees", "wrapped") and self.happens("sparse", 0.25)

        def rows_with(places, values, kind=None):
            if not is_frame:
                return csr_matrix(values) if is_sparse else values
            frame = pd.DataFrame(values, columns=["u", "v"])
            kinds = np.array(LETTERS, object)[codes[places]] if kind is None else kind
            return frame.assign(kind=pd.Series(kinds, frame.index, object)) if has_kind else frame

        X = rows_with(np.arange(n_rows), numbers)
        self.story.append(dtype.__name__)
        if family == "torch":
            model, predict = self.module(X, y, n_classes)
        else:
            model = self.wrapper(n_classes) if family == "wrapped" else self.estimator(n_classes, is_sparse)
            steps = self.steps(model, is_frame, has_kind, has_blanks) if has_steps else []
            # Trained on floats, its thresholds do not fall in with the rounding of integers.
            trained_on = X.astype(float) if unit > 1 else X
            model, predict = self.reloaded(self.fitted(steps, model, trained_on, y), X, y)
        names, budgets = ["u", "v"] if is_frame else [0, 1], np.array(self.pick((1, 1), (1, 0), (0.5, 2)))
        is_free = has_kind and self.happens("free category", 0.3)
        threat = Threat(
            self.pick(0.3, 0.5, 1, 1) * unit,
            self.pick("inf", 1, 2),
            budgets={name: budget for name, budget in zip(names, budgets, strict=True) if budget},
            free=["kind"] * is_free,
            whole=False,
        )
        threshold = self.threshold(n_classes, rows_with(np.arange(n_rows), numbers))
        if threshold is not None:
            predict = lambda rows: self.probabilities(rows)[:, 1] >= threshold  # noqa: E731
        self.story += [threat, model, threshold]
        some = np.arange(n_rows if family in EXACT else 40 if family == "wrapped" else 24)
        return Case(
            model=model,
            predict=lambda rows: np.ravel(predict(rows)),
            X=rows_with(some, numbers[some]),
            y=y[some],
            threat=threat,
            numbers=numbers[some],
            budgets=budgets,
            rows_with=rows_with,
            kinds=LETTERS if is_free else [None],
            is_plain=self.is_plain,
            story=self.story,
            threshold=threshold,
        )

    def threshold(self, n_classes, X):
        """Often the very probability of a row, so that ties are met."""
        if n_classes > 2 or self.probabilities is None or not self.happens("threshold", 0.6):
            return None
        shares = self.probabilities(X)[:, 1]
        return float(self.pick(0.03, 0.2, 0.5, 0.75, *self.rng.choice([0.4, *shares[shares % 1 > 0]], 3)))

    def wrapper(self, n_classes, depth=0):
        """Wrappers within wrappers, with pipelines between them, over trees and linear models."""
        seed, options = self.seed, self.options

        def inner(needs=None):
            family = self.pick("trees", "trees", "linear", "linear", "xgboost", "lightgbm")
            is_nested = depth == 0 and self.rng.random() < 0.25
            model = self.wrapper(n_classes, 1) if is_nested else self.estimator(n_classes, False, family)
            if self.rng.random() < 0.25:
                model = make_pipeline(self.pick(pre.StandardScaler(), self.bend(is_dense=True)), model)
            has_scores = hasattr(model, "predict_proba") or (
                not needs and hasattr(model, "decision_function")
            )
            return model if has_scores or needs == "predict" else inner(needs)

        def calibrated():
            methods = ("isotonic", "temperature") if HAS_TEMPERATURE else ("isotonic",)
            return CalibratedClassifierCV(inner(), cv=3, **options(method=methods, ensemble=(False,)))

        def voting():
            way, weights = self.pick("hard", "soft"), options(weights=([2, 1, 1], [0.3, 0.5, 0.4]))
            members = [(name, inner("predict" if way == "hard" else "predict_proba")) for name in "abc"]
            return ensemble.VotingClassifier(members, voting=way, **weights)

        def bagging():
            columns = options(bootstrap_features=(True,), max_features=(1,))
            return ensemble.BaggingClassifier(
                self.pick(None, inner("predict")), 4, random_state=seed, **columns
            )

        def adaboost():
            member = self.pick(None, tree.DecisionTreeClassifier(max_depth=2), linear_model.RidgeClassifier())
            return ensemble.AdaBoostClassifier(member, n_estimators=5, random_state=seed)

        def fixed():
            cut = options(threshold=(0.2, 0.5, 0.75), pos_label=(0, 1))
            return model_selection.FixedThresholdClassifier(inner(), **cut)

        def tuned():
            return model_selection.TunedThresholdClassifierCV(inner(), cv=2, thresholds=9)

        makers = [calibrated, calibrated, voting, bagging, adaboost, lambda: OneVsRestClassifier(inner())]
        return self.pick(*makers, *[fixed, tuned] * (n_classes == 2))()

    def bend(self, is_dense):
        encodings = ("ordinal", "onehot-dense", "onehot-dense" if is_dense else "onehot")
        return self.pick(
            pre.QuantileTransformer(
                n_quantiles=self.pick(7, 50), **self.options(output_distribution=("normal",))
            ),
            pre.PowerTransformer(**self.options(standardize=(False,))),
            pre.KBinsDiscretizer(4, encode=self.pick(*encodings), **self.options(strategy=("uniform",))),
        )

    def estimator(self, n_classes, is_sparse, family=None):
        seed, options, family = self.seed, self.options, family or self.family
        family = self.pick("trees", "linear", "perceptron") if family == "onnx" else family
        if family == "trees":
            shape = options(max_depth=(2, 5), class_weight=("balanced",), min_samples_leaf=(3,))
            boosting = options(
                subsample=(0.7,), init=("zero",), loss=("exponential",)[: n_classes == 2] or ("log_loss",)
            )
            return self.pick(
                tree.DecisionTreeClassifier(random_state=seed, **shape, **options(ccp_alpha=(0.01,))),
                tree.ExtraTreeClassifier(random_state=seed, **shape),
                ensemble.RandomForestClassifier(5, random_state=seed, **shape, **options(bootstrap=(False,))),
                ensemble.ExtraTreesClassifier(4, random_state=seed, **shape),
                ensemble.GradientBoostingClassifier(
                    n_estimators=5, learning_rate=0.7, random_state=seed, **boosting
                ),
                *[histogram(seed, **options(max_bins=(4,), l2_regularization=(1.0,)))]
                * (self.family != "onnx"),
            )
        if family == "xgboost":
            style = self.pick(
                {},
                {"tree_method": "exact"},
                {"booster": "dart", "rate_drop": 0.3},
                {"num_parallel_tree": 2, "subsample": 0.7},
                {"multi_strategy": "multi_output_tree"},
            )
            odd = {"missing": 0} if self.happens("missing=0", 0.08, is_plain=False) else {}
            goals = ("binary:logistic",) if n_classes == 2 else ("multi:softmax", "multi:softprob")
            return xgboost(
                seed, **style, **odd, **options(base_score=(0.3,), objective=goals, reg_alpha=(0.5,))
            )
        if family == "lightgbm":
            style = self.pick(
                {}, {"boosting_type": "dart"}, {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
            )
            usual = options(use_missing=(False,), sigmoid=(0.5, 2), extra_trees=(True,), max_bin=(5,))
            return lightgbm(seed, **style, **usual)
        if family == "catboost":
            goals = ("Logloss", "CrossEntropy") if n_classes == 2 else ("MultiClass", "MultiClassOneVsAll")
            growth = ("Depthwise", "Lossguide")
            return catboost(seed, **options(grow_policy=growth, nan_mode=("Max",), loss_function=goals))
        if family == "linear":
            usual = options(fit_intercept=(False,), class_weight=("balanced",))
            return self.pick(
                linear_model.LogisticRegression(**usual, **options(C=(0.1, 100))),
                linear_model.RidgeClassifier(**usual),
                linear_model.SGDClassifier(random_state=seed, **usual, **options(average=(True,))),
                linear_model.Perceptron(random_state=seed, **usual),
                *[svm.LinearSVC(**usual, **options(multi_class=("crammer_singer",)), random_state=seed)]
                * (self.family != "onnx"),
                *[svm.SVC(kernel="linear")] * (n_classes == 2 and self.family != "onnx"),
                *[LinearDiscriminantAnalysis(**options(solver=("lsqr",)))] * (not is_sparse),
            )
        if family == "neighbours":
            metrics = ("manhattan",) if is_sparse else ("manhattan", "chebyshev")
            usual = options(weights=("distance",), metric=metrics, algorithm=("brute",))
            return KNeighborsClassifier(self.pick(1, 4, 5, 9), **usual)
        shape = options(hidden_layer_sizes=((4, 4),), activation=("tanh", "logistic", "identity"))
        return MLPClassifier(
            **{"hidden_layer_sizes": 6} | shape, solver="lbfgs", max_iter=25, random_state=seed
        )

    def steps(self, estimator, is_frame, has_kind, has_blanks):
        takes_sparse = self.family in ("xgboost", "lightgbm") or isinstance(
            estimator, linear_model.SGDClassifier
        )
        is_sparse = has_kind and takes_sparse and self.happens("sparse", 0.6)
        scalers = [pre.MaxAbsScaler(), pre.StandardScaler(with_mean=False)]
        scalers += [] if is_sparse else [pre.StandardScaler(), pre.RobustScaler(), pre.MinMaxScaler((-1, 2))]
        imputer = SimpleImputer(
            **self.pick({"strategy": "median"}, *[{"strategy": "constant", "fill_value": 0}] * 2),
            **self.options(add_indicator=(True,)),
        )
        names = ["u", "v"] if is_frame else [0, 1]
        branches = [(f"of {name}", copy.copy(self.pick("passthrough", *scalers)), [name]) for name in names]
        if has_kind:
            one_hot = pre.OneHotEncoder(**self.options(drop=("first",), max_categories=(3,)))
            encoder = one_hot if is_sparse else self.pick(one_hot, pre.OrdinalEncoder())
            branches.insert(self.pick(0, 2), ("kind", encoder, ["kind"]))
        weights = (
            {name: self.pick(-1, -0.3, 2) for name, *_ in branches} if self.happens("weights", 0.4) else None
        )
        steps = [ColumnTransformer(branches, transformer_weights=weights, sparse_threshold=1 * is_sparse)]
        if has_blanks and (self.family not in ("xgboost", "lightgbm", "catboost") or self.rng.random() < 0.8):
            steps.append(imputer)
        is_filled = not has_blanks or imputer in steps
        if is_filled and not is_sparse and self.happens("bend", 0.35, self.family in [*EXACT, "wrapped"]):
            steps.append(self.bend(is_dense=not takes_sparse))
            scalers = scalers[:2]
        if self.happens("scaler", 0.4):
            steps.append(self.pick(*scalers))
        if self.happens("selection", 0.2):
            steps.append(VarianceThreshold())
        return steps

    def fitted(self, steps, estimator, X, y):
        """Perhaps so that it predicts otherwise than its fitted values suggest."""
        may_differ, is_binary = self.family != "onnx", y.max() == 1
        if (
            may_differ
            and self.family != "wrapped"
            and hasattr(estimator, "decision_function")
            and self.happens("subclass", 0.12, is_plain=False)
        ):
            base = type(estimator)
            lean = np.array([2, 0, 0])[: 1 if is_binary else 3]
            methods = {"decision_function": lambda model, rows: base.decision_function(model, rows) - lean}
            estimator.__class__ = type(f"Leaning{base.__name__}", (base,), methods)
        fed = make_pipeline(*steps).fit_transform(X, y) if steps else X
        if self.family == "onnx" and hasattr(estimator, "C") and self.happens("scaler", 0.5):
            steps = [pre.StandardScaler().fit(X)]
            fed = steps[0].transform(X)
        odd = self.pick("zero_as_missing", "linear_tree")
        if getattr(estimator, "boosting_type", "rf") != "rf" and self.happens(
            f"continued from {odd}", 0.25, is_plain=False
        ):
            estimator.set_params(n_estimators=1).fit(
                fed, y, init_model=lightgbm(self.seed, **{odd: True}).fit(fed, y).booster_
            )
        else:
            estimator.fit(fed, y)
        if self.family == "catboost" and is_binary and self.happens("threshold", 0.3):
            estimator.set_probability_threshold(0.7)
        model = make_pipeline(*steps, estimator) if steps else estimator
        if may_differ and hasattr(model, "predict_proba") and self.happens("cut", 0.1, is_plain=False):
            part = self.pick(model, estimator)
            part.predict = lambda rows: (part.predict_proba(rows) * [1, 0.1, 1][: y.max() + 1]).argmax(axis=1)
        return model

    def reloaded(self, model, X, y):
        path, is_bare = self.folder / "model", not isinstance(model, Pipeline)
        self.probabilities = getattr(model, "predict_proba", None)
        if self.family == "onnx":
            path = path.with_suffix(".onnx")
            graph = pytest.importorskip("skl2onnx").to_onnx(model, X[:1].astype(np.float32))
            path.write_bytes(graph.SerializeToString())
            session = pytest.importorskip("onnxruntime").InferenceSession(path)
            self.probabilities = self.probabilities and (
                lambda rows: pd.DataFrame(session.run(None, {"X": rows.astype("f4")})[1]).to_numpy("f4")
            )
            return read_model(path).matched(y), lambda rows: session.run(None, {"X": rows.astype("f4")})[0]
        is_changed = {"subclass", "cut", "missing=0"} & set(map(str, self.story))
        if is_changed or not self.happens("reloaded", 0.6):
            frozen = self.family in ("trees", "linear", "wrapped") and self.happens("frozen", 0.2)
            return FrozenEstimator(model) if frozen else model, model.predict
        if is_bare and self.family in ("xgboost", "catboost"):
            model.save_model(
                path := path.with_suffix(self.pick(".json", ".ubj") if self.family == "xgboost" else ".cbm")
            )
        elif is_bare and self.family == "lightgbm":
            model.booster_.save_model(path := path.with_suffix(".txt"))
        elif is_bare and self.family == "linear":
            pytest.importorskip("skops.io").dump(model, path := path.with_suffix(".skops"))
        else:
            return self.pick(copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it)))(model), model.predict
        self.story.append(path.name)
        return read_model(path).matched(y), model.predict

    def module(self, X, y, n_classes):
        torch = pytest.importorskip("torch")
        nn, rows = torch.nn, torch.tensor(X, dtype=torch.float32)
        with torch.random.fork_rng():
            torch.manual_seed(self.seed)
            middle = self.pick(
                nn.ReLU(), nn.LeakyReLU(0.1), nn.Tanh(), nn.Sequential(nn.BatchNorm1d(6), nn.ReLU())
            )
            model = nn.Sequential(nn.Linear(2, 6), middle, nn.Linear(6, n_classes))
        for _ in range(15):
            gradients = torch.autograd.grad(
                nn.functional.cross_entropy(model(rows), torch.tensor(y)), list(model.parameters())
            )
            for weights, gradient in zip(model.parameters(), gradients, strict=True):
                weights.data -= 0.5 * gradient
        model = nn.Sequential(model, *self.pick([], [nn.Softmax(1)], [nn.LogSoftmax(1)])).eval()
        if self.happens("hook", 0.2, is_plain=False):
            lean = torch.eye(n_classes)[0]
            model[0].register_forward_hook(
                lambda _, given, scores: (
                    scores + 9 * lean * torch.tensor(given[0][:, :1].detach().numpy() > 3)
                )
            )
        elif self.happens("reloaded", 0.5):
            model = pickle.loads(pickle.dumps(model))

        def probabilities(X):
            scores = model(torch.tensor(X, dtype=torch.float32)).detach()
            return (scores if isinstance(model[-1], nn.Softmax) else scores.softmax(1)).numpy()

        self.probabilities = probabilities
        return model, lambda X: model(torch.tensor(X, dtype=torch.float32)).argmax(1).numpy()
