"""What results take for granted. Each is a sentence to the caller, and a code in a stored file."""

from enum import StrEnum


class Assumption(StrEnum):
    """The code is the name in lower case. Codes are part of the stored formats: add, and never rename.

    Certificates of version 1 hold the sentences themselves, so a sentence that they use cannot be reworded.
    """

    # The attacker
    ANY_POINT = "An attack may move an input to any real point within the radius."
    ALLOWED_POINT = "An attack may move an input to any point that the threat's rules allow."
    LENGTH_IGNORED = (
        "An attack may also change a row's length. Rows with one direction count as different inputs: if "
        "their labels differ, a model that ignores length cannot fit both."
    )
    ANY_ITEM = (
        "An attack may swap an input for any text or image within the radius. All that differ at all count "
        "as different inputs: if two labels differ, a model that cannot tell those apart cannot fit both."
    )

    # The rows
    INDEPENDENT_ROWS = (
        "The rows, with their labels, are independent draws from the distribution of inputs. Labels chosen "
        "by looking at other rows (by a poisoner, a model or blame), and inserted, augmented or deduplicated "
        "rows, break this: they need a separate test set."
    )
    INDEPENDENT_TEST_ROWS = (
        "The test rows are independent draws from the distribution of inputs, and had no influence on the "
        "training rows or their labels."
    )
    INDEPENDENT_GROUPS = (
        "The groups, with their labels, are independent draws, and an input is a random row of a new group."
    )
    INDEPENDENT_TEST_GROUPS = (
        "The test groups are independent draws that had no influence on the training rows or their labels, "
        "and an input is a random row of a new group."
    )
    UNGROUPED_TEST_ROWS = "No groups were given for the test rows, so each counts as a new group of its own."
    TRUE_TEST_LABELS = "Every test label is the true one. Noisy test labels make the bound false."
    NOISY_TEST_LABELS = "The risk is against labels as noisy as those of the test rows."
    HELD_OUT_LABELS = (
        "The risk is against labels as noisy as these: a held-out row attacks, and is fooled, by the label "
        "that it was given."
    )

    # The caller's choices
    ONE_SEED = "The seed of the split was not picked after trying others."
    BLIND_FITTED = "Which rows count as fitted does not depend on the test rows."
    BLIND_RADIUS = "The radius and the norm were chosen before looking at the test or held-out rows."
    BLIND_NORM = "The norm was chosen before looking at the test or held-out rows."
    BLIND_COLUMNS = "What may happen to each column was chosen before looking at the test or held-out rows."
    BLIND_ENCODER = "The encoder was neither trained nor chosen on the test or held-out rows."

    # A given model
    UNSEEN_TEST_ROWS = "The model was neither trained nor chosen on the test rows."
    STEADY_MODEL = "The model always gives the same label to the same input."
    GIVEN_LABELS = "Both ends are against the labels given. Wrong test labels raise them."
    GIVEN_SCALE = "The columns' scales were measured on rows, and are taken as fixed."
    KNOWN_CATEGORIES = "A free category may take any value that the test rows have or the model knows."

    # Networks
    WITHIN_BOUNDS = "The attack stays within the given bounds."
    UNIT_IMAGES = (
        "The rows are images, so attacks keep every pixel between 0 and 1. A threat with "
        "bounds=(None, None) lifts that."
    )
    BYTE_IMAGES = (
        "The rows are images, so attacks keep every pixel between 0 and 255. A threat with "
        "bounds=(None, None) lifts that."
    )
    PLAIN_ARITHMETIC = (
        "The network runs in its own dtype with plain sums of products: no autocast, TF32, or Winograd or "
        "FFT convolution."
    )

    # Label noise
    INDEPENDENT_INPUTS = "The given rows are independent draws from the distribution of inputs."
    FRESH_TRAINING_SET = (
        "The training set is a fresh draw of independent rows from that distribution: it does not reuse the "
        "given rows. If its rows come in groups, its size counts the groups."
    )
    UNIFORM_NOISE = (
        "Each training label is changed independently, at the given rate. If the true rate is lower, the "
        "bound is false."
    )
    FITS_EVERY_LABEL = "The classifier fits every training label."
    EVERY_CLASS_COUNTED = "The number of classes counts every true class, seen or not."
    REPEATED_INPUTS = (
        "Some of the given rows are identical. If a training set gives identical rows different labels, no "
        "classifier fits it and this bound speaks of none; the forecast and the risk floor leave such rows "
        "out."
    )
    ROWWISE_NOISE = (
        "The real labels are one more draw of this noise on the clean labels. The noise labels each row "
        "without looking at others."
    )
    NOISE_BLIND_TO_TEST_ROWS = (
        "The real labels are one more draw of this noise on the clean labels. The noise ignores the test "
        "rows."
    )
    FITS_AGREED_LABELS = "The classifier fits every label, except on identical rows whose labels differ."
    FITS_REPEATED_ANCHORS = (
        "The classifier fits the rows that were not held out, except identical ones whose labels differ. A "
        "model that takes the majority label of repeated rows need not, since held-out copies can outvote "
        "them."
    )
    BLIND_SETTINGS = "The radius, the norm and the seed were not picked after trying others on these rows."

    # Backdoors
    FIXED_TRIGGER = "A trigger is much the same in each row, and those rows were given wrong labels."
    NO_OVERRIDING_FEATURE = (
        "No honest rare feature decides the label whatever the rest of a row says. One that does is reported "
        "as a trigger or a shortcut."
    )
    TRIGGER_WITHIN_REACH = "A trigger moves a row by at most the radius, and leaves its true label as it is."
    DRAWN_ROWS = (
        "The rows, with their labels, are independent draws from the distribution of inputs. Poisoned, "
        "augmented, deduplicated or relabelled rows break this."
    )
    POISON_SIXTH = "At most a sixth of the rows are poison."
    POISON_THIRD = "At most a third of the rows are poison."
    OUTLIERS_WITHSTOOD = (
        "Fitted on half of the rows, the learner reaches a robust loss of at most 10% on clean inputs, even "
        "if the poison's share of that half is twice its share of the whole. Nothing can check this."
    )
    GOOD_FILTER = (
        "For some ε of at most 10%, the filter keeps all but ε of the clean rows, and leaves rows whose "
        "least robust loss is of the order of ε. Nothing can check this."
    )
    KNOWN_MARGIN = (
        "Hyperplanes separate each two classes of the clean rows with the given margin, in the l2 norm."
    )
    UNUSED_UP_TO_ROUNDING = (
        "A direction is unused if the rows leave it by no more than the rounding of their stored values."
    )
    ROUND_INPUTS = (
        "Clean inputs are uniform on a ball around the origin, or have any other density that rotations "
        "leave as it is. A sample cannot show this."
    )
    HALFSPACES = "The true classifier and every learnt one are halfspaces through the origin."
    UNIFORM_LINE = "Inputs are uniform on [0, 1]."

    # Poison tolerance
    NOTHING_ELSE_LEARNT = (
        "Nothing outside the model was fitted or chosen on the training rows: no scale, vocabulary, PCA, "
        "cleaning, radius or number of parts. Each row reaches it alike whatever the other rows are."
    )
    STEADY_FIT = (
        "The estimator learns only from the rows that it is given, and the same rows always give the same "
        "model. Up to two parts were fitted twice to check that."
    )
    TRUE_GROUPS = "The attacker controls only his own groups. Each name that he invents counts as one more."
    CLEAN_ENCODER = "The encoder was not trained on the training rows, and has no backdoor of its own."
    RIGHT_AS_LABELLED = "A prediction counts as right if it is the label given, which may itself be wrong."
    TESTED_CATEGORIES = "A free category may take any value that the test rows have."

    # Wrong labels
    NOISE_BY_CLASS = (
        "A label's chance of being wrong depends on its true class alone, and most labels of similar rows "
        "are right. A mistake that is made throughout a region looks like the truth."
    )
    INDEPENDENT_ANNOTATORS = (
        "Given a row's true class, the annotators make their mistakes independently. Those who copy each "
        "other, or are misled by the same rows, look more accurate than they are."
    )

    # Training errors
    BLIND_TRAIN_ERROR = "The training error was chosen before looking at the test or held-out rows."

    def __repr__(self) -> str:
        return repr(self.value)


_CODES = {assumption.value: assumption.name.lower() for assumption in Assumption}
_SENTENCES = {code: Assumption(sentence) for sentence, code in _CODES.items()}


def applying(conditions: dict[str, bool]) -> tuple[str, ...]:
    return tuple(sentence for sentence, holds in conditions.items() if holds)


def as_stored(sentence: str) -> str | dict[str, str]:
    """Return the code. A sentence that has none, such as one from the caller's learner, is kept as text."""
    return _CODES.get(sentence) or {"text": sentence}


def from_stored(stored: object) -> str:
    if isinstance(stored, dict) and isinstance(text := stored.get("text"), str):
        return text
    if not isinstance(stored, str) or stored not in _SENTENCES:
        raise ValueError(f"{stored!r:.60} is no assumption that this release knows")
    return _SENTENCES[stored]
