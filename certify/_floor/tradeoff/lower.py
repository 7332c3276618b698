"""The search for charges. It may be as rough as it likes, since the count is then worked out exactly.

The price is the number of probes that one more row given up would free. Level loads are best at all high
prices. At a low one, a probe whose both sides are dear does better to charge less.
"""

import math
from dataclasses import dataclass

import numpy as np

from certify._certificates import MOST_CHARGE_SETS, UNIT, Charges
from certify_kernels.charging import Levels, sparsified
from certify_kernels.charging.sides import Floats, Integers

from .balls import Sampled

_VISITS_PER_STAGE = 2**22
_LEAST_SWEEPS, _MOST_SWEEPS = 3, 12
_STAGES_TO_LEVEL, _PRICES_TRIED = 3, 10
_PRICE_STEP = 0.7


@dataclass(frozen=True, eq=False)
class Charging:
    sampled: Sampled
    levels: Levels

    @classmethod
    def levelled(cls, sampled: Sampled) -> "Charging":
        balls, vulnerable, sides, _ = sampled
        levels = Levels(sides, balls.probes.copies[vulnerable], balls.anchors.codes, balls.anchors.copies)
        charging = cls(sampled, levels)
        for _ in range(_STAGES_TO_LEVEL):
            charging._improve(math.inf)
        return charging

    def best_for(self, n_errors: int) -> Charges:
        """Climbs to the best price, which is at most the k-th largest of the level loads."""
        best, whole = self._promised()[n_errors], self.levels.whole_charges(UNIT)
        if not n_errors:
            return self._stored(whole)
        price, step = self._row_loads()[n_errors - 1], _PRICE_STEP**2
        for stage in range(_PRICES_TRIED + _STAGES_TO_LEVEL):
            self._improve(tried := price * step if stage < _PRICES_TRIED else price)
            if (count := self._promised()[n_errors]) > best:
                best, whole, price = count, self.levels.whole_charges(UNIT), tried
            else:
                step **= -0.6
        return self._stored(whole)

    def best_for_all(self) -> list[Charges]:
        """Further charges are kept only if they add a fair part of the count's sampling error somewhere."""
        kept = [(self._stored(self.levels.whole_charges(UNIT)), counts := self._promised())]
        price, least_gain = (
            self.levels.loads.max(initial=0),
            math.sqrt(len(self.sampled.balls.probe_rows)) / 10,
        )
        # The last slope of the counts is the lowest price that matters.
        while len(slopes := -np.diff(counts[counts > least_gain])) and price > slopes[-1] * _PRICE_STEP:
            price *= _PRICE_STEP
            levels = self.levels.lesser_levels
            if self.levels.values[levels > price].sum() > least_gain:
                self._improve(price, np.flatnonzero(levels > price * _PRICE_STEP))
                if ((found := self._promised()) - counts).max() > least_gain:
                    kept.append((self._stored(self.levels.whole_charges(UNIT)), found))
                    counts = np.maximum(counts, found)
        # Later charges may have made earlier ones needless. The first are exact with no error, and stay.
        for place in range(len(kept) - 2, 0, -1):
            others = np.max([found for _, found in kept[:place] + kept[place + 1 :]], axis=0)
            if (counts - others).max() <= least_gain:
                del kept[place]
        return [charges for charges, _ in kept[:MOST_CHARGE_SETS]]

    def _improve(self, price: float, probes: Integers | None = None) -> None:
        n_sweeps = min(
            _MOST_SWEEPS, max(_LEAST_SWEEPS, _VISITS_PER_STAGE // max(1, len(self.sampled.sides.anchors)))
        )
        self.levels.sweep(
            np.arange(len(self.sampled.vulnerable)) if probes is None else probes, price, n_sweeps
        )

    def _row_loads(self) -> Floats:
        return np.sort(self.levels.loads[self.sampled.balls.anchors.places])[::-1]

    def _promised(self) -> Floats:
        """The counts that the charges will give, but for rounding."""
        largest = np.append(0, self._row_loads().cumsum())
        return np.asarray(np.maximum(0, self.levels.values.sum() - largest))

    def _stored(self, whole: Integers) -> Charges:
        balls, vulnerable, sides, _ = self.sampled
        entries = np.flatnonzero(amounts := sparsified(sides, balls.anchors.codes, whole))
        self.levels.adopt(amounts / UNIT)  # Probes that pour no more then need no thinning again.
        probes = vulnerable[sides.offsets[::2].searchsorted(entries, side="right") - 1]
        return Charges(probes, sides.anchors[entries].astype(np.int64), amounts[entries])
