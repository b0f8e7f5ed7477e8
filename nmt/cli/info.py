"""The command that describes a model."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

import nmt
from nmt.cli import options
from nmt.cli.output import print_text


def info(
    model: options.ModelName, as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False
) -> None:
    """Show a model's directions, base model, recipe and scores, and a run's checkpoints.

    Example: nmt info runs/en-de
    """
    described = nmt.info(model)
    print_text(json.dumps(asdict(described)) if as_json else str(described))
