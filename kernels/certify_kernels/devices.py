"""Choosing the device for a scan."""

from .blocks import Backend, Scan


def backend_for(scan: Scan) -> Backend:
    from . import cpu  # Numba takes a while to import, and checking a certificate never needs it.

    return cpu
