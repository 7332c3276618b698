"""Tree ensembles: each library's are read into one form, put in terms of the user's columns, and searched."""

from .search import search_for

__all__ = ["search_for"]
