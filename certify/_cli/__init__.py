"""The `certify` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from certify._files.options import on_command_line
from certify_kernels.cuda.runtime import GpuError

from .auditing import audit, demo
from .flags import ExitCode, with_flag_groups
from .screening import filter, screen
from .verifying import verify

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, audit, verify, screen, filter):
    app.command()(with_flag_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"certify {version('certify')}")
        raise typer.Exit


@app.callback()
def _certify(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Bounds that you can check on the adversarial risk that noisy or poisoned labels force on a model."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    token = on_command_line.set(True)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            app(arguments, prog_name="certify")
    except (ValueError, TypeError, OSError, ImportError, MemoryError, GpuError) as error:
        print(f"error: {_reason(error)}", file=sys.stderr)
        sys.exit(ExitCode.ERROR)
    except Exception:
        # Python's own exit code for a crash is 1, which a pipeline would take for a verdict.
        traceback.print_exc()
        sys.exit(ExitCode.ERROR)
    finally:
        on_command_line.reset(token)


def _reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory; try a lower --memory-limit, or a .npy file, which is read in blocks. {error}"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)
