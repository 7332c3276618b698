"""The list of commands."""

from typing import Annotated

import typer

from .backdoors import filter, screen, triggers
from .console import say
from .demo import demo
from .flags import with_flag_groups
from .repairing import repair
from .reports import audit, compare, show
from .training import train
from .verifying import verify
from .votes import predict

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, audit, show, compare, verify, triggers, repair, train, predict, screen, filter):
    app.command()(with_flag_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"certify {version('certify')}")
        raise typer.Exit


@app.callback()
def _certify(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Bounds that you can check on the adversarial risk that noisy or poisoned labels force on a model."""
