"""Memorization capacity, and the attacks that it allows or rules out."""
