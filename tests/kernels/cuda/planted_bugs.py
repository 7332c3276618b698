"""Edits to the CUDA source, each of which some test must notice."""

from typing import NamedTuple


class Bug(NamedTuple):
    right: str
    wrong: str
    storage: str = "float32"
    norm: str = "l1"

    def __call__(self, code):
        if code.count(self.right) != 1:
            raise LookupError(f"the source does not hold {self.right!r} exactly once")
        return code.replace(self.right, self.wrong)


WRONG_ANSWERS = {
    "< for <= at the radius": Bug("query) <= radius", "query) < radius"),
    "< for <= in the filter": Bug("(low <= reach &&", "(low < reach &&", "uint8"),
    "< for <= in the shared reach": Bug("candidate.low <= reach", "candidate.low < reach", "uint8"),
    "<= for < inside the ball": Bug("candidate.high < reach", "candidate.high <= reach", "uint8"),
    "the last of equals wins": Bug("challenger.row < holder.row", "challenger.row > holder.row"),
    "no margin": Bug("return query.slack + row.slack;", "return 0;", norm="l2"),
    "subnormals read as zero": Bug("if (bits & 0x7f800000) return", "return"),
    "padding counts as rows": Bug("if (stop - first_row < PANEL) marks &=", "if (false) marks &="),
    "a rival of the same label": Bug("if (candidate.label != label) second", "second"),
}

RACES = {
    f"no barrier where {what.lower()}": Bug(f"__syncthreads();  // {what}", "//")
    for what in ("The last tile's sums", "This stage is whole", "The last stage", "The sums are whole")
}

STRAY_ACCESSES = {
    "a note too many in shared memory": Bug("if (threadIdx.x < PANEL)", "if (threadIdx.x <= PANEL)"),
    "padding read from the table": Bug("is_padding ? 0 : labels[row]", "labels[row]"),
}
