"""The `certify` command, which docs/command.md describes.

`main` turns any error into one line and exit code 2. app.py lists the commands, which are in reports.py,
backdoors.py, repairing.py, training.py and verifying.py. Each checks its outputs, reads the data, makes one
call of the library, writes its files and prints the result. They share their flags (flags.py), their streams
and exit codes (console.py), and the lists and copies of rows (rows.py). models.py matches a model file to the
data, and tree_training.py is the kind of model that `train` writes by default.
"""

import io
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextvars import copy_context

from certify._core.terminal import printable

from .console import ExitCode, collect_less, complain, stop_promptly_on_ctrl_c

# The library's own checks start with the keyword's name.
_KEYWORD = re.compile(
    r"^(radius|norm|device|train_error|time_limit|delta|noise_rate|max_loss|n_jobs|memory_limit|encoding|delimiter|decimal|skip_lines)"
    r"(?= (\(in bytes\) )?must )"
)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is the command's own.
        stop_promptly_on_ctrl_c()
        collect_less()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", newline="\n")
    try:
        copy_context().run(_run, arguments)  # What a command notes of its inputs ends with it.
    except KeyboardInterrupt:
        sys.exit(ExitCode.INTERRUPTED)
    except SystemExit as stop:
        # typer gives 1 for its own "Aborted.", which it raises from any EOFError.
        aborted = type(stop.__context__).__name__ == "Abort"
        sys.exit(ExitCode.ERROR if aborted else stop.code)
    except Exception as error:
        # Python's own exit code for a crash is 1, which a pipeline would take for a verdict.
        complain(
            traceback.format_exc() if (reason := _reason(error)) is None else printable(f"error: {reason}")
        )
        sys.exit(ExitCode.ERROR)


def _run(arguments: Sequence[str] | None) -> None:
    """Import and run the command here, since the imports take long enough for a Ctrl-C to fall among them."""
    from certify._core.options import naming_flags

    from .app import app

    with naming_flags(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: complain(printable(f"warning: {message}"))
        app(arguments, prog_name="certify")


def _reason(error: Exception) -> str | None:
    """Word the error for a user, or return None for a fault in the program itself."""
    from certify_kernels.cuda.runtime import GpuError

    if isinstance(error, MemoryError):
        return f"out of memory; try a lower --memory-limit, or a .npy file, which is read in blocks. {error}"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | TypeError | OSError | ImportError | GpuError):
        return _KEYWORD.sub(lambda keyword: f"--{keyword[0].replace('_', '-')}", str(error))
    return None
