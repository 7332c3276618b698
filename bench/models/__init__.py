"""Attacks and proofs on tree ensembles, networks and black boxes, beside other libraries."""
