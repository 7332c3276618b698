"""The allowed moves on torch tensors, for the attacks on networks and the proofs about them.

This package imports torch, so `_threat` does not list its names, and only code that has a network loads it.

    Moves --+-- TensorMoves.around --> Perturbations   what an attack searches, in the model's precision
            +-- rounded_inwards                        from a perturbation to a point for `Moves.allows`
            +-- InputRegion.around                     what a proof covers, in float64
            +-- RegionParts.around                     the same under rules, as boxes that can be split

All that differs between the norms is in one subclass of `NormPerturbations` for each. Rows are flat. A
perturbation, or delta, is what is added to a row. Nothing here is exact: `Moves.allows` has the last word.
"""

from .attacks import TensorMoves, rounded_inwards
from .perturbations import PROOF_ROUNDING, Perturbations, perturbations_in
from .regions import InputRegion, RegionParts

__all__ = [
    "PROOF_ROUNDING",
    "InputRegion",
    "Perturbations",
    "RegionParts",
    "TensorMoves",
    "perturbations_in",
    "rounded_inwards",
]
