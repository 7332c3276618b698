"""Tree ensembles: each library's are read into one form, put in terms of the user's columns, and searched."""

from .boosters import with_labels
from .search import native_categories, search_for

__all__ = ["native_categories", "search_for", "with_labels"]
