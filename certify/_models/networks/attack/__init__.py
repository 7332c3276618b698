"""Projected gradient descent, which bounds a network's risk from below."""
