"""Tree ensembles: each library's are read into one form, put in terms of the user's columns, and searched."""

from .boosters import is_lightgbm, with_labels
from .ensemble import EXACT_IN_FLOAT32
from .search import native_categories, search_for

__all__ = ["EXACT_IN_FLOAT32", "is_lightgbm", "native_categories", "search_for", "with_labels"]
