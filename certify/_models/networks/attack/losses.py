"""The losses that an attack climbs, and their gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..classifier import Classifier
from ..model_state import frozen

DRAWS_OF_A_RANDOM_MODEL = 8


@dataclass(frozen=True, eq=False)
class Goal:
    """What a batch of rows is to be moved away from, and towards. Both tensors have shape (rows, 1)."""

    labels: Tensor
    rivals: Tensor | None = None
    """The class to aim at. With None, the one that leads at each step."""
    cross_entropy: bool = False

    def take(self, rows: Tensor) -> "Goal":
        rivals = None if self.rivals is None else self.rivals.index_select(0, rows)
        return Goal(self.labels.index_select(0, rows), rivals, self.cross_entropy)

    def leads(self, logits: Tensor) -> Tensor:
        """Each wrong class's logit less the true one's, and minus infinity for the true class."""
        return (logits - logits.gather(1, self.labels)).scatter_(1, self.labels, -torch.inf)


def slope(classifier: Classifier, points: Tensor, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
    """The lead of the class aimed at, the margin of the best wrong class, and the direction to climb in."""
    if not classifier.needs_whole_backward:
        try:
            return _slope(classifier, points, goal)
        except RuntimeError as error:
            if "checkpoint" not in str(error).lower():
                raise
            classifier.needs_whole_backward = True
    with frozen(classifier.model):
        return _slope(classifier, points, goal)


def _slope(classifier: Classifier, points: Tensor, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
    """The derivative by the logits is written out, since on a small model autograd's way there would cost
    more than the model does."""
    points = points.detach().requires_grad_()
    logits = classifier.logits(points)
    leads = goal.leads(logits.detach())
    if goal.cross_entropy:
        # Its derivative over the probability of a mistake: the same direction, but it cannot underflow.
        lead = margin = leads.amax(1)
        weights = leads.softmax(1)
    elif goal.rivals is None:
        best, leaders = leads.max(1, keepdim=True)
        lead = margin = best[:, 0]
        weights = torch.zeros_like(leads).scatter_(1, leaders, 1)
    else:
        lead, margin = leads.gather(1, goal.rivals)[:, 0], leads.amax(1)
        weights = torch.zeros_like(leads).scatter_(1, goal.rivals, 1)
    if not logits.requires_grad:
        return lead, margin, torch.zeros_like(points)
    loss = (logits * weights.scatter_(1, goal.labels, -1)).sum()
    if classifier.needs_whole_backward:
        torch.autograd.backward(loss)
        return lead, margin, torch.zeros_like(points) if points.grad is None else points.grad
    return lead, margin, torch.autograd.grad(loss, points, materialize_grads=True)[0]


def mean_slope(classifier: Classifier, points: Tensor, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
    """`slope`, averaged over several draws if the model is random."""
    if classifier.is_steady:
        return slope(classifier, points, goal)
    draws = [slope(classifier, points, goal) for _ in range(DRAWS_OF_A_RANDOM_MODEL)]
    lead, margin, gradient = (torch.stack(values).mean(0) for values in zip(*draws, strict=True))
    return lead, margin, gradient


@torch.no_grad()
def margin_at(classifier: Classifier, points: Tensor, goal: Goal) -> Tensor:
    return goal.leads(classifier.logits(points)).amax(1)
