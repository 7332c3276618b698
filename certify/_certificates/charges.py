"""From charges to a count of probes that stay vulnerable, whichever rows a classifier gets wrong.

A probe that is not vulnerable has one label left in its ball at most. So the rows given up carry all of its
charge but that on one label, which is at least its value. They carry no more than the largest loads do. So
the vulnerable probes, each worth UNIT at most, make up the rest of the summed values. All is in integers.
"""

from typing import NamedTuple

import numpy as np

from certify._core.arrays import Indices
from certify._core.identical import Distinct

UNIT = 2**16
"""The value of one whole probe. It is part of the certificate format."""


class Charges(NamedTuple):
    """Probe `probes[i]` puts `amounts[i]` on an anchor in its ball. Both are places among distinct rows."""

    probes: Indices
    anchors: Indices
    amounts: Indices


def fewest_vulnerable(charges: Charges, probes: Distinct, anchors: Distinct) -> Indices:
    """Entry k holds for every set of k anchors. Copies of a row share its charges evenly."""
    codes, n_codes = anchors.codes[charges.anchors], int(anchors.codes.max(initial=0)) + 1
    payers, payer_of_charge = np.unique(charges.probes * n_codes + codes, return_inverse=True)
    paid, (probe, code) = _sums(payer_of_charge, charges.amounts, len(payers)), np.divmod(payers, n_codes)
    may_stay = (probes.codes[probe] < 0) | (probes.codes[probe] == code)
    spared = np.zeros(len(probes.copies), np.int64)
    np.maximum.at(spared, probe[may_stay], paid[may_stay])
    values = np.minimum(_sums(probe, paid, len(spared)) - spared, UNIT * probes.copies)

    loads = _sums(charges.anchors, charges.amounts, len(anchors.copies))
    row_loads = -(-loads // anchors.copies)[anchors.places]
    largest = np.append(0, np.sort(row_loads)[::-1].cumsum())
    return np.asarray(np.maximum(0, -((largest - values.sum()) // UNIT)))


def _sums(places: Indices, amounts: Indices, size: int) -> Indices:
    sums = np.zeros(size, np.int64)
    np.add.at(sums, places, amounts)  # bincount would add in floats.
    return sums
