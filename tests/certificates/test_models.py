"""The certificate of a model's risk: what verifies, what is said about it, and what is refused."""

import hashlib
import json
import stat
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import certify
from certify import Dataset, InvalidCertificate, Threat
from certify._certificates.storing import checksum
from certify._core.settings import as_execution
from certify._core.statistics import lower_limit, upper_limit
from certify._data import as_sample, split_of
from certify._models import deadline_after, risk_on_sample
from certify._models.certificates import review

pytestmark = pytest.mark.filterwarnings("ignore::certify.DataWarning")

RULES = Threat(
    budgets={"links": (0, 3), "dots": (-1, 1), "hints": (-1, 0)},
    bounds={"hints": (0, None)},
    derived={"both": "links + dots"},
    max_changes=2,
    sources="bad",
)
STEPS = Threat(budgets={"links": 1, "dots": 1})


def sites(seed=0, n_rows=120):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 8, (n_rows, 4)), columns=["links", "dots", "hints", "age"])
    score = X.hints * 2 + X.dots - X.links - X.age + rng.normal(0, 1.5, n_rows)
    return X.eval("both = links + dots"), np.where(score > 2, "bad", "good")


def staff(seed, jobs):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"job": rng.choice(jobs, 90), "pay": rng.integers(0, 9, 90), "old": rng.random(90) > 0.5}
    )
    return X, np.where(X.pay + 3 * (X.job == "actor") + X.old > 5, "yes", "no")


X, Y = sites()


@cache
def linear():
    return LogisticRegression().fit(*sites(1, 300))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A LightGBM file, its risk under the rules, and the certificate of that."""
    lightgbm = pytest.importorskip("lightgbm")
    folder = tmp_path_factory.mktemp("model")
    for name, seed in (("model.txt", 1), ("other.txt", 2)):
        model = lightgbm.LGBMClassifier(n_estimators=8, num_leaves=6, learning_rate=0.5, verbose=-1)
        model.fit(*sites(seed, 400)).booster_.save_model(folder / name)
    risk = certify.model_risk(folder / "model.txt", X, Y, RULES, threshold=0.4)
    risk.save_certificate(folder / "risk.json")
    return folder / "model.txt", risk, folder / "risk.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "risk.json"


def forge(source, path, edit):
    """Edit a certificate as a forger would, who also mends the checksum."""
    document = json.loads(source.read_text())
    edit(document)
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    return path


def claim_of(risk, path, *data, **options):
    risk.save_certificate(path)
    claim = certify.verify(path, *data, **options)
    assert (claim.lower_bound, claim.upper_bound, claim.by_class) == (
        risk.lower_bound,
        risk.upper_bound,
        risk.by_class,
    )
    assert (claim.attacked == risk.attacked).all()
    assert (claim.safe == risk.safe).all()
    return claim


def test_a_small_threat_is_checked_with_no_search(made, path, monkeypatch):
    model, risk, _ = made
    monkeypatch.setattr(review, "decide", None)
    claim = claim_of(risk, path, X, Y, model=model)
    bad = claim.by_class["bad"]
    assert (claim.sentence, claim.threshold) == (risk.sentence, 0.4)
    assert claim.sha256 == hashlib.sha256(model.read_bytes()).hexdigest()
    assert (claim.n_listed, claim.n_proved_again, claim.n_moves) == (bad.n_safe, 0, 1 + 6 + 11)
    assert claim.n_replayed == bad.n_attacked - bad.n_misclassified > 0 < bad.n_safe
    assert "both ends rest on no search" in str(claim)
    assert "Attacks keep 'hints' at 0 or more." in str(claim)
    assert "repeating" not in str(claim)
    pd.testing.assert_frame_equal(claim.examples, risk.examples)


def test_real_valued_moves_rest_on_the_proof_and_the_claim_says_so(path):
    claim = claim_of(certify.model_risk(linear(), X, Y, 0.5), path, X, Y, model=linear())
    assert (claim.n_listed, claim.n_proved_again, claim.sha256) == (0, claim.safe.sum(), None)
    for words in ("only by repeating", "the lower end rests", "any real amount", "names no model file"):
        assert words in str(claim)


def test_columns_are_found_by_name(made):
    model, risk, path = made
    assert certify.verify(path, X[X.columns[::-1]], Y, model=model).sentence == risk.sentence
    assert certify.verify(path, pytest.importorskip("polars").from_pandas(X), Y, model=model).n_replayed


def test_a_certificate_cannot_reorder_the_inputs_of_a_model_without_names(path):
    model, swapped = LogisticRegression().fit(X.to_numpy(), Y), X[X.columns[::-1]]
    certify.model_risk(model, swapped, Y, 0.1).save_certificate(path)
    with pytest.raises(InvalidCertificate, match="as it is"):
        certify.verify(path, X, Y, model=model)


def put(*keys, value):
    def edit(document):
        for key in keys[:-1]:
            document = document[key]
        document[keys[-1]] = value(document[keys[-1]]) if callable(value) else value

    return edit


def attack(**steps):
    def edit(document):
        first = document["attacks"][0]
        row = X.iloc[[first["row"]]].assign(**{name: X[name] + step for name, step in steps.items()})
        row = (row if "both" in steps else row.eval("both = links + dots")).iloc[0]
        first["changes"] = {name: float(row[name]) for name in [*steps, "both"]}

    return edit


def restated(document, n_attacked=0, n_safe=0):
    """Mend the counts and limits too, so that only asking the model can show the lie."""
    claim = document["claim"]
    for own, share in ((claim, claim["delta"] / 2), (claim["by_class"][0], claim["delta"] / 4)):
        own["n_attacked"], own["n_safe"] = own["n_attacked"] + n_attacked, own["n_safe"] + n_safe
        own["lower_bound"] = lower_limit(own["n_attacked"], own["n_rows"], share)
        own["upper_bound"] = upper_limit(own["n_rows"] - own["n_safe"], own["n_rows"], share)


def hide_an_attack(document):
    document["safe"].append(document["attacks"].pop()["row"])
    restated(document, -1, 1)


def attack_a_row_that_stays(document):
    document["safe"].remove(row := next(row for row in document["safe"] if Y[row] == "good"))
    document["attacks"][0]["row"] = row


FORGERIES = [
    (hide_an_attack, "marked safe, but an allowed move fools the model"),
    (lambda document: document["safe"].append(document["wrong"].pop()), "marked safe, but the model gets it"),
    (lambda document: document["wrong"].pop(), "is not marked wrong"),
    (lambda document: document["wrong"].append(document["safe"].pop()), "is marked wrong as it is"),
    (lambda document: document["safe"].append(document["safe"][0]), "more than one verdict"),
    (lambda document: document["safe"].append(document["attacks"][0]["row"]), "more than one verdict"),
    (lambda document: document["attacks"].pop(), "disagree on n_attacked"),
    (attack_a_row_that_stays, "lets no row of its label move"),
    (attack(links=4), "the column 'links' may not change in that way"),
    (attack(links=-1), "the column 'links' may not change"),
    (attack(links=0.5), "the column 'links' may not change"),
    (attack(age=1), "the column 'age' may not change"),
    (attack(links=1, both=7), "the column 'both' does not follow its formula"),
    (attack(links=0), "does not fool the model"),
    (put("claim", "threat", "max_changes", value=1), "too many or too large"),
    (put("claim", "threat", "budgets", "links", value=[0.0, 30.0]), "an allowed move fools the model"),
    (put("claim", "threat", "sources", value=["good"]), "as it is|no row of its label"),
    (put("claim", "threat", "depth", value=1), "a threat has no entry 'depth'"),
    (put("claim", "radius", value=0.5), "does not allow"),
    (put("claim", "threshold", value=0.9), "as it is"),
    (put("claim", "threshold", value=7), "malformed: threshold must"),
    (put("claim", "positive_class", value="bad"), "disagree on positive_class"),
    (put("claim", "delta", value=0.5), "disagree on lower_bound"),
    (put("claim", "n_safe", value=lambda n: n + 1), "disagree on n_safe"),
    (put("claim", "upper_bound", value=lambda end: end - 1e-4), "disagree on upper_bound"),
    (put("claim", "by_class", 1, "n_attacked", value=0), "n_attacked of the class 'good'"),
    (put("claim", "by_class", 0, "note", value="fine"), "class 'bad' must have exactly the entries"),
    (put("claim", "by_class", value=lambda classes: classes[1:]), "disagree on the classes"),
    (put("claim", "approved", value=True), "must have exactly the entries"),
    (put("approved", value=True), "unknown entries"),
    (put("model", "name", value="x"), "its model must have exactly"),
    (put("model", "sha256", value="0" * 64), "is not the model that the certificate was made from"),
    (put("model", "classes", value=["good", "bad"]), "as it is"),
    (put("model", "classes", value=["good", "bad", "ugly"]), "other classes"),
    (put("model", "threshold_given", value=False), "as it is|does not fool|disagree on threshold"),
    (put("data", "X_test", value="0"), "unknown digests"),
    (lambda document: document["data"].pop("y"), "need labels"),
    (put("split", value={"rows": "held_out", "seed": 0}), "the seed does not draw it"),
    (put("split", "rows", value=[0, 1]), "chosen in an unknown way"),
    (put("split", "seed", value=0), "exactly the entries rows"),
    (put("divisors", value=[1e-9] * 5), "do not go with the scale"),
    (put("version", value=2), "version 2 has no claim about a model"),
    (put("safe", value=[10**30]), "are not rows of X"),
    (put("attacks", value=lambda attacks: attacks * 1000), "more attacks than rows"),
    (put("attacks", 0, "row", value=-1), "are not rows of X"),
    (put("attacks", 0, "why", value=""), "exactly a row and its changes"),
    (put("attacks", 0, "changes", value={"\x1b[2J": 1}), r"changes '\\x1b\[2J', which is no column"),
    (put("attacks", 0, "changes", value={"links": "3"}), "writes '3' into the column 'links'"),
    (put("attacks", 0, "changes", value={"links": None}), "may not change"),
    (put("attacks", 0, "changes", value={"links": 10**307}), "may not change"),
]


@pytest.mark.parametrize(("edit", "reason"), FORGERIES)
def test_a_forgery_is_refused_with_its_reason(made, path, edit, reason):
    with pytest.raises(InvalidCertificate, match=reason) as refusal:
        certify.verify(forge(made[2], path, edit), X, Y, model=made[0])
    assert refusal.value.claim is None


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 200) | st.floats(-1e300, 1e300) | st.text("ab1", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["row", "links"]), inner),
    max_leaves=3,
)


@settings(max_examples=40)
@given(data=st.data())
def test_any_edit_gets_a_refusal_and_no_other_error(made, data):
    document = node = json.loads(made[2].read_text())
    while True:
        key = data.draw(st.sampled_from(sorted(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.booleans())):
            break
        node = node[key]
    node[key] = data.draw(JSON.filter(lambda value: json.dumps(value) != json.dumps(node[key])))
    (path := made[2].with_name("edited.json")).write_text(json.dumps(document))
    with pytest.raises(InvalidCertificate):
        certify.verify(path, X, Y, model=made[0])


def test_other_rows_labels_groups_or_files_are_refused(made):
    model, _, path = made
    for rows, labels, options, reason in [
        (X.assign(age=X.age[::-1].to_numpy()), Y, {}, "X is not the data"),
        (X[1:], Y[1:], {}, "X is not the data"),
        (X, Y[::-1], {}, "y is not the data"),
        (X, Y, {"groups": np.arange(len(X)) // 2}, "made without groups"),
        (X, Y, {"X_test": X[:50], "y_test_clean": Y[:50]}, "X_test is not the data"),
        (X[:50], Y[:50], {"X_test": X}, "made with y_test_clean"),
        (X, Y, {"model": model.with_name("other.txt")}, "other.txt is not the model"),
    ]:
        with pytest.raises(InvalidCertificate, match=reason):
            certify.verify(path, rows, labels, **{"model": model} | options)


def test_another_file_is_refused_before_its_library_reads_it(made, tmp_path):
    (tmp_path / "model.txt").write_text("no model")
    with pytest.raises(InvalidCertificate, match="is not the model"):
        certify.verify(made[2], X, Y, model=tmp_path / "model.txt")


def test_a_model_is_needed_exactly_where_the_claim_is_about_one(made, path):
    with pytest.raises(ValueError, match="about a model; give it with model="):
        certify.verify(made[2], X, Y)
    with pytest.raises(ValueError, match="must be the path"):
        certify.verify(made[2], X, Y, model=linear())
    certify.conflict_bound(X, Y, 1).save(path)
    with pytest.raises(InvalidCertificate, match="makes no claim about a model"):
        certify.verify(path, X, Y, model=linear())


def test_a_certificate_of_a_model_in_memory_serves_for_its_file(made, path):
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=4, num_leaves=4, verbose=-1).fit(*sites(1, 400))
    model.booster_.save_model(file := path.with_name("saved.txt"))
    claim = claim_of(certify.model_risk(model, X, Y, STEPS), path, X, Y, model=file)
    assert "names no model file" in str(claim)
    assert f"whose file has SHA-256 {hashlib.sha256(file.read_bytes()).hexdigest()}" in str(claim)
    with pytest.raises(InvalidCertificate, match="row"):
        certify.verify(path, X, Y, model=made[0])


def test_an_audit_binds_a_models_file_too(made, path):
    certify.audit(X, Y, STEPS, model=made[0], classes=["bad", "good"], unseen=True).save_model_certificate(
        path
    )
    assert "the file that the certificate names" in str(certify.verify(path, X, Y, model=made[0]))


def test_a_false_safe_row_is_found_by_the_proof_too(path):
    certify.model_risk(linear(), X, Y, 0.5).save_certificate(path)

    def widen(document):
        document["claim"]["radius"] = 0.8

    with pytest.raises(InvalidCertificate, match="an allowed move fools the model"):
        certify.verify(forge(path, path, widen), X, Y, model=linear())


@pytest.mark.parametrize(
    ("threat", "model", "time_limit", "cause"),
    [
        (0.5, linear, 0, "the time ran out"),
        (STEPS, linear, 0, "the time ran out"),
        (0.5, lambda: lambda rows: linear().predict(rows), 0.3, "there is no method of proof"),
    ],
)
def test_a_row_that_is_not_proved_again_is_not_safe(path, threat, model, time_limit, cause):
    (risk := certify.model_risk(linear(), X, Y, threat)).save_certificate(path)
    if cause.startswith("there"):  # A function has no threshold to state.
        forge(path, path, lambda document: document["claim"].update(threshold=None, positive_class=None))
    with pytest.raises(InvalidCertificate, match=f"could not be proved again, because {cause}") as refusal:
        certify.verify(path, X, Y, model=model(), time_limit=time_limit)
    claim = refusal.value.claim
    assert claim.n_unconfirmed == np.sum(risk.safe & risk._attacks) > 0
    assert (claim.lower_bound, claim.upper_bound) == (risk.lower_bound, 1)
    assert "NOT confirmed" in str(claim)


def test_the_limits_count_one_row_of_each_group(path):
    groups = np.arange(len(X)) // 3
    risk = certify.model_risk(linear(), X, Y, 0.5, groups=groups, rng=4)
    claim = claim_of(risk, path, X, Y, groups=groups, model=linear())
    assert "seed 4" in str(claim)
    with pytest.raises(InvalidCertificate, match="made with groups"):
        certify.verify(path, X, Y, model=linear())
    with pytest.raises(InvalidCertificate, match="groups is not the data"):
        certify.verify(path, X, Y, groups=groups % 7, model=linear())


def test_held_out_rows_are_drawn_again(path):
    split = split_of(sample := as_sample(X, Y, STEPS), 3)
    probes = replace(sample, test=sample.table.part(split.probes), test_labels=split.probe_labels)
    risk = risk_on_sample(linear(), probes, as_execution(), delta=0.05, seed=3, deadline=deadline_after(5))
    assert (
        len(
            claim_of(
                risk._drawn_from(sample, split.probes, 3, held_out=True), path, X, Y, model=linear()
            ).safe
        )
        == len(X) // 5
    )
    with pytest.raises(InvalidCertificate, match="the seed does not draw it"):
        certify.verify(forge(path, path, put("split", "seed", value=4)), X, Y, model=linear())


def test_a_huge_seed_pays_with_the_whole_interval(path):
    groups = np.arange(len(X))
    certify.model_risk(linear(), X, Y, STEPS, groups=groups).save_certificate(path)
    forge(path, path, put("split", "seed", value=10**307))
    assert "the risk is 0% to 100%" in str(certify.verify(path, X, Y, groups=groups, model=linear()))


def test_the_claim_says_where_no_blank_was_tried(path):
    threat = Threat(budgets={}, free="age", bounds={"age": (0, 7)})
    claim = claim_of(certify.model_risk(linear(), X, Y, threat), path, X, Y, model=linear())
    assert "No safe row was tried with a blank in 'age'" in str(claim)


def test_a_frame_and_the_same_table_from_a_file_get_the_same_blanks(path):
    model = DecisionTreeClassifier().fit([[0], [1], [np.nan], [np.nan]], [0, 0, 1, 1])
    frame, threat = pd.DataFrame({"a": [0.0, 1.0]}), Threat(budgets={}, free="a", bounds=(0, 1))
    risk = certify.model_risk(model, Dataset(frame.to_numpy(), np.zeros(2), columns=("a",)), radius=threat)
    assert claim_of(risk, path, frame, [0, 0], model=model).n_replayed == 2


def test_rows_without_labels_keep_the_models_answer(path):
    data = Dataset(*sites(1), X_test=X)
    claim = claim_of(certify.model_risk(linear(), data, radius=0.5), path, data, model=linear())
    assert (claim.upper_bound, claim.n_proved_again > 0) == (1, True)


def test_a_scale_from_other_rows_is_stated_as_budgets(path):
    threat, (train, labels) = Threat(0.1, scale="std"), sites(1)
    assert claim_of(certify.model_risk(linear(), X, Y, threat), path, X, Y, model=linear()).scale == "std"
    risk = certify.model_risk(linear(), Dataset(train, labels, X_test=X, y_test_clean=Y), radius=threat)
    claim = claim_of(risk, path, X, Y, model=linear())
    assert claim.scale is None
    assert dict(claim.threat.budgets) == pytest.approx(train.std(ddof=0).to_dict())


LINE = np.arange(101)[:, None]


def stump():
    return DecisionTreeClassifier().fit([[40], [59]], [False, True]), LINE, LINE[:, 0] >= 50


def verified(path, model, rows, labels, threat, edit=lambda _: None):
    certify.model_risk(model, rows, labels, threat).save_certificate(path)
    return certify.verify(forge(path, path, edit), rows, labels, model=model)


@pytest.mark.parametrize(
    ("threat", "words"),
    [
        (Threat(2.9999999, whole=True), "radius 2.9999999 on"),
        (Threat(budgets={0: 2.9999999}), "Budgets: 0 2.9999999."),
        (Threat(budgets={0: (-2.9999999, 2)}), "Budgets: 0 -2.9999999 to +2."),
    ],
)
def test_two_whole_steps_are_not_printed_as_three(path, threat, words):
    claim = verified(path, *stump(), threat)
    assert claim.n_replayed == 4
    assert words in str(claim)


def test_a_divisor_that_is_short_by_its_last_digits_does_not_pass_for_the_scale(path):
    def shorten(document):
        document["claim"]["radius"], document["divisors"] = 0.03, [100 - 1e-8]

    claim = verified(path, *stump(), Threat(0.025, scale="range", whole=True), shorten)
    assert (claim.n_replayed, claim.scale, claim.threat.budgets[0]) == (4, None, 100 - 1e-8)
    assert "99.99999999" in str(claim)


def test_the_one_budget_that_matters_cannot_hide_in_a_long_list(path):
    _, _, labels = stump()
    rows = LINE * (np.arange(40) == 35)
    budgets = dict.fromkeys(range(40), 5) | {35: 1e-9}
    claim = verified(path, DecisionTreeClassifier().fit(rows, labels), rows, labels, Threat(budgets=budgets))
    assert claim.safe.all()
    assert "and 10 more of 1e-09 to 5." in str(claim)


def test_bounds_that_are_not_listed_cannot_pin_columns_unseen(path):
    rows = np.column_stack([LINE, 0 * LINE])
    model = DecisionTreeClassifier().fit([[0, 0], [0, 1]], [0, 1])
    claim = verified(path, model, rows, rows[:, 1], Threat(3, bounds=([0, 0], [100, 1e-9])))
    assert claim.safe.all()
    assert "In 1 of the 2 columns with a budget, the bounds lie closer" in str(claim)


def test_an_invented_category_is_named(path):
    rows, labels = pd.DataFrame({"job": ["cook", "vet"] * 10}), np.ones(20, int)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier())
    model.fit(pd.DataFrame({"job": ["cook", "vet", "actor"]}), [1, 1, 0])
    threat = Threat(budgets={}, free="job")
    assert "neither these rows" not in str(verified(path, model, rows, labels, threat))
    model[-1].fit([[0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 0, 0]], [1, 1, 0, 0])
    claim = verified(path, model, rows, labels, threat, put("attacks", 0, "changes", "job", value="spy"))
    assert "neither these rows nor the model list: 'spy' in 'job'" in str(claim)


@pytest.mark.parametrize("kind", ["file", "module"])
def test_classes_cannot_be_exchanged_unseen(path, kind):
    """The model takes each 7 for an 8 and each 8 for a 7, and the certificate finds no error."""
    labels, order = np.arange(90) % 9, [*range(7), 8, 7]
    rows = np.eye(9, dtype=np.float32)[labels]
    if kind == "file":
        fitted = pytest.importorskip("lightgbm").LGBMClassifier(
            n_estimators=1, min_child_samples=1, verbose=-1
        )
        fitted.fit(rows, np.take(order, labels)).booster_.save_model(model := path.with_name("model.txt"))
    else:
        torch = pytest.importorskip("torch")
        model = torch.nn.Linear(9, 9, bias=False)
        model.weight.data = torch.eye(9)[order]
    certify.audit(rows, labels, 0, model=model, classes=order, unseen=True).save_model_certificate(path)
    claim = certify.verify(path, rows, labels, model=model)
    assert not claim.misclassified.any()
    assert "takes the model's class 7 for 8, 8 for 7." in str(claim)


def test_the_test_rows_of_an_audit_verify_without_its_training_rows(path):
    """The training rows have a category that sorts first, and that only attacks bring to the test rows."""
    (train, labels), (test, truth) = staff(0, ["actor", "cook", "nurse"]), staff(1, ["cook", "nurse", "vet"])
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(train, labels)
    threat, groups = Threat(budgets={"pay": 1}, free=["job", "old"]), np.arange(90) // 2
    tested = {"X_test": test, "y_test_clean": truth, "groups": (groups + 100, groups)}
    report = certify.audit(train, labels, threat, model=model, **tested)
    report.save_model_certificate(path)
    changes = [attack["changes"] for attack in json.loads(path.read_text())["attacks"]]
    assert any(change.get("job") == "actor" for change in changes)
    for claim in (
        certify.verify(path, test, truth, groups=groups, model=model),
        certify.verify(path, train, labels, model=model, **tested),
    ):
        assert (claim.lower_bound, claim.upper_bound) == (report.model.lower_bound, report.model.upper_bound)
        assert claim.by_class["no"].n_attacked == report.model.by_class["no"].n_attacked > 0
        assert (claim.n_listed, claim.n_proved_again) == (claim.safe.sum(), 0)
    with pytest.raises(InvalidCertificate, match="the column 'old' may not change"):
        certify.verify(
            forge(path, path, put("attacks", 0, "changes", "old", value=0.5)),
            test,
            truth,
            groups=groups,
            model=model,
        )


def test_moves_are_not_listed_where_the_model_may_know_other_categories(path):
    """No row is an actor, and that job fools the function. A listing of the rows' jobs would pass it."""
    (test, _), threat = staff(1, ["cook", "nurse"]), Threat(budgets={}, free="job")
    labels = np.where(test.pay > 4, "yes", "no")

    def model(rows):
        return np.where((rows.pay > 4) | (rows.job == "actor"), "yes", "no")

    def all_safe(document):
        document["safe"] = list(range(len(test)))
        for own, share in (
            (claim := document["claim"], 0.025),
            *((own, 0.0125) for own in claim["by_class"]),
        ):
            own |= {"n_safe": own["n_rows"], "upper_bound": upper_limit(0, own["n_rows"], share)}

    certify.model_risk(model, test, labels, threat, time_limit=0.2).save_certificate(path)
    with pytest.raises(InvalidCertificate, match="90 safe rows could not be proved again"):
        certify.verify(forge(path, path, all_safe), test, labels, model=model, time_limit=0.2)


def test_images_verify_within_their_range_and_no_range_is_added(path):
    images = np.random.default_rng(0).random((30, 8, 8)).round(1)

    def model(rows):
        return (rows[:, 0, 0] > 1.05).astype(int)

    labels = np.zeros(30, int)
    risk = certify.model_risk(model, images, labels, Threat(0.3, bounds=(None, None)), time_limit=0.3)
    risk.save_certificate(path)
    claim = certify.verify(
        forge(path, path, put("claim", "threat", "bounds", value=None)), images, labels, model=model
    )
    assert claim.n_replayed == risk.attacked.sum() > 0


def test_save_still_writes_the_record_and_a_certificate_is_private(made, path):
    _, risk, certificate = made
    risk.save(path)
    assert json.loads(path.read_text())["lower_bound"] == risk.lower_bound
    with pytest.raises(InvalidCertificate, match="save_certificate"):
        certify.verify(path, X, Y, model=made[0])
    assert stat.S_IMODE(certificate.stat().st_mode) == 0o600


def test_it_replaces_its_own_kind_and_no_certificate_without_cells(made, path):
    bound = certify.conflict_bound(X, Y, 1)
    bound.save(path)
    with pytest.raises(FileExistsError, match="not a model's certificate"):
        made[1].save_certificate(path)
    with pytest.raises(FileExistsError, match="not a certificate"):
        bound.save(made[2])
    made[1].save_certificate(made[2])


def test_a_result_that_has_no_proof_says_why(path):
    risk = certify.model_risk(linear(), X + 1, Y, Threat(0.1, "cosine"), X_train=X + 2)
    with pytest.raises(ValueError, match="no search under the cosine"):
        risk.save_certificate(path)
    with pytest.raises(ValueError, match="may have been trained on"):
        certify.audit(X, Y, 0.5, model=linear()).save_model_certificate(path)
