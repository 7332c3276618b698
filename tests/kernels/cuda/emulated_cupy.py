"""The part of CuPy that the back end uses, with a GPU that is emulator.h on the CPU.

It is at least as strict as CuPy: its arrays never turn into NumPy's unasked, new memory holds rubbish,
memory can run out, and a launch checks what a GPU would silently misread.
"""

import ctypes
import os
import re
import subprocess
import tempfile
import weakref
from contextlib import AbstractContextManager
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np

SANITIZERS = {
    None: ["-O1"],
    "thread": ["-O0", "-g1", "-fsanitize=thread"],
    "address": [
        "-O0",
        "-g1",
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
    ],
}


@cache
def library(code, options, capability, sanitizer):
    """The kernels, built by g++. Each build is loaded once, and runs while holding the GIL."""
    kernels = re.findall(r"^\w+_KERNEL (\w+)\(", code, re.MULTILINE)
    text = code + "".join(f"\nEXPORT({kernel})" for kernel in kernels)
    flags = [*options, f"-D__CUDA_ARCH__={capability}0", *SANITIZERS[sanitizer]]
    # The CPU would flush float64 too, which a GPU never does. Other storage makes no subnormal float64.
    flags += [] if "-DSTORAGE=FLOAT64" in options else ["-DFLUSH_TO_ZERO"]
    flags += ["-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-U_FORTIFY_SOURCE"]
    with tempfile.TemporaryDirectory() as folder:
        header, binary = Path(__file__).with_name("emulator.h"), Path(folder, "kernels.so")
        command = ["g++", "-shared", "-fPIC", "-include", header, *flags, "-x", "c++", "-", "-o", binary]
        subprocess.run(command, input=text, text=True, check=True, env={"PATH": os.environ["PATH"]})
        return ctypes.PyDLL(str(binary))


class OutOfMemoryError(MemoryError):
    pass


class Array:
    __module__ = "cupy"
    __cuda_array_interface__ = None

    def __init__(self, values, gpu, device):
        self._values, self._gpu, self.device = values, gpu, device
        self.shape, self.dtype = values.shape, values.dtype
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __len__(self):
        return len(self._values)

    def __getitem__(self, rows):
        if isinstance(rows, slice | tuple):
            return Array(self._values[rows], self._gpu, self.device)
        return self._gpu.allocated(self._here()[rows])

    def reshape(self, *shape):
        return Array(self._values.reshape(*shape), self._gpu, self.device)

    def min(self):
        return self._here().min()

    def max(self):
        return self._here().max()

    def get(self):
        self._gpu.bytes_to_host += self._values.nbytes
        return self._values.copy()

    def _here(self):
        assert self.device.id == self._gpu.current[-1], "a kernel reads an array of another device"
        return self._values


class Device(AbstractContextManager):
    def __init__(self, gpu, number):
        self._gpu, self.id = gpu, gpu.current[-1] if number is None else number
        self.compute_capability = str(gpu.capability)

    @property
    def mem_info(self):
        return self._gpu.memory - self._gpu.bytes_in_use, self._gpu.memory

    def __enter__(self):
        self._gpu.current.append(self.id)

    def __exit__(self, *error):
        self._gpu.current.pop()


class EmulatedCupy:
    """Takes the place of the module. `edit` changes the source before it is built."""

    __spec__ = ModuleSpec("cupy", None)

    def __init__(self, *, capability=90, memory=2**33, sanitizer=None, edit=None):
        self.capability, self.memory, self._sanitizer, self._edit = capability, memory, sanitizer, edit
        self.cuda = SimpleNamespace(Device=lambda device=None: Device(self, device))
        self.current, self.launches, self.devices_used = [0], [], set()
        self.bytes_in_use = self.bytes_to_host = self.bytes_from_host = self.pool_limit = (
            self.bytes_pooled
        ) = 0

    def get_default_memory_pool(self):
        return SimpleNamespace(
            free_bytes=lambda: 0,
            used_bytes=lambda: self.bytes_in_use,
            get_limit=lambda: self.pool_limit,
            free_all_blocks=lambda: setattr(self, "bytes_pooled", 0),
        )

    def allocated(self, values):
        if self.bytes_in_use + values.nbytes > (self.pool_limit or self.memory):
            raise OutOfMemoryError(f"Out of memory allocating {values.nbytes:,} bytes")
        self._account(values.nbytes)
        weakref.finalize(values, self._account, -values.nbytes)
        return Array(values, self, self.cuda.Device())

    def _account(self, n_bytes):
        self.bytes_in_use += n_bytes
        self.bytes_pooled += max(0, -n_bytes)

    def zeros(self, shape, dtype):
        return self.allocated(np.zeros(shape, dtype))

    def empty(self, shape, dtype):
        array = self.zeros(shape, dtype)
        array._values.view(np.uint8).fill(0xAB)
        return array

    def asarray(self, a, dtype=None, order="K"):
        if not isinstance(a, Array):
            self.bytes_from_host += np.asarray(a).nbytes
            return self.allocated(np.array(a, dtype, order=order))
        values = np.asarray(a._values, dtype, order)
        is_unchanged = values is a._values and a.device.id == self.current[-1]
        return a if is_unchanged else self.allocated(values.copy(order))

    def ascontiguousarray(self, a):
        a._here()
        return self.asarray(a, order="C")

    def from_dlpack(self, array):
        return array if isinstance(array, Array) else array.__dlpack__()

    def RawModule(self, *, code, options):
        def get_function(name):
            built = library(
                self._edit(code) if self._edit else code, options, self.capability, self._sanitizer
            )
            address = ctypes.c_void_p.in_dll(built, f"launch_{name}").value
            return lambda grid, block, args: self._launch(name, address, grid, block, args)

        return SimpleNamespace(get_function=get_function)

    def _launch(self, name, address, grid, block, args):
        assert 0 < grid[0] < 2**31 and 0 < grid[1] <= 65535
        self.launches.append((name, grid))
        self.devices_used.add(self.current[-1])
        packed = [_by_value(argument) for argument in args]
        pointers = (ctypes.c_void_p * len(packed))(*(value.ctypes.data for value in packed))
        sizes = (ctypes.c_int * len(packed))(*(value.nbytes for value in packed))
        launch = ctypes.PYFUNCTYPE(ctypes.c_bool, *[ctypes.c_int] * 4, ctypes.c_void_p, ctypes.c_void_p)(
            address
        )
        assert launch(*grid, *block, len(packed), pointers, sizes), f"the arguments do not fit {name}"


def _by_value(argument):
    if isinstance(argument, Array):
        assert argument._here().flags.c_contiguous, "a kernel ignores strides"
        return np.array(argument.data.ptr, np.uintp)
    assert isinstance(argument, np.generic | np.ndarray) and argument.size == 1
    return np.array(argument)
