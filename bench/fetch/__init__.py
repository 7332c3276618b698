"""Getting the real data sets from their public sources. docs/development.md describes them."""
