"""A standard boosted model that knows of no attacker, to compare our learners with."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from certify._data import Table

ORDINARY = "scikit-learn's HistGradientBoostingClassifier, trained on the same rows."
_MOST_CATEGORIES = 255


def ordinary_model(table: Table, seed: int) -> Any:
    """Make one, not yet fitted, for rows in the form of this table."""
    # With no penalty it diverges on rare classes, and would be too easy to beat. This one is XGBoost's.
    boosted = HistGradientBoostingClassifier(
        l2_regularization=1, early_stopping=False, random_state=seed % 2**32
    )
    if table.frame is None:
        return boosted
    keys, is_category = np.array([column.key for column in table.columns], object), table.kinds == "category"
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MOST_CATEGORIES
    )
    columns = ColumnTransformer(
        [
            ("categories", encoder, list(keys[is_category])),
            ("numbers", "passthrough", list(keys[~is_category])),
        ]
    )
    columns.set_output(transform="pandas")  # An array cannot hold the blanks of a column of truth values.
    return make_pipeline(columns, boosted.set_params(categorical_features=np.sort(is_category)[::-1]))
