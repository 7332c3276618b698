"""Counts of votes, and how many training rows it takes to change their winner."""

from dataclasses import dataclass

import numpy as np

from certify._core.arrays import Indices

UNPROVED = -1


@dataclass(frozen=True, eq=False)
class Votes:
    """For each row and class, the least and the most votes at any input that the attacker can reach."""

    least: Indices
    most: Indices

    def leads(self, winners: Indices) -> Indices:
        """Find how far the winner's lead can fall while it still wins. A tie goes to the earlier class."""
        rows, classes = np.arange(len(winners)), np.arange(self.most.shape[1])
        rivals = self.most + (classes < winners[:, None])
        rivals[rows, winners] = 1  # An invented label has no votes, and may win ties.
        return np.asarray(self.least[rows, winners] - rivals.max(axis=1))

    def tolerances(self, winners: Indices, cost: int) -> Indices:
        """Count the changes that leave the winner, if each lowers its lead by at most `cost`."""
        return np.maximum(self.leads(winners) // cost, UNPROVED)
