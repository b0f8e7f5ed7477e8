"""`nmt serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nmt.cli import options
from nmt.errors import ConfigError, needs_extra
from nmt.runtime.launch import is_launched
from nmt.runtime.tuning import loading_for_good


def serve(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=options.MODEL_HELP)],
    host: Annotated[str, Option(metavar="ADDRESS", help="0.0.0.0 admits other machines.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 5000,
    api_key: Annotated[str | None, Option(metavar="KEY", envvar="NMT_API_KEY", help="Clients must send it.")] = None,
    no_api_key: Annotated[bool, Option("--no-api-key", help="Admit everyone who can reach the port.")] = False,
    max_characters: Annotated[int, Option(metavar="N", min=1, help="In one request.")] = 50_000,
    max_queue: Annotated[int, Option(metavar="N", min=1, help="Requests that may wait or run at once.")] = 256,
    beam: options.Beam = None,
    max_length: options.MaxLength = None,
    no_split: options.NoSplit = False,
    precision: options.PrecisionOption = None,
    fast: options.Fast = False,
    device: options.DeviceOption = "auto",
) -> None:
    """Serve models through LibreTranslate's API, with a page to try them on.

    Example: nmt serve runs/en-de runs/de-en
    """
    if is_launched():
        raise ConfigError("nmt serve is one process. Start it without torchrun.")
    with needs_extra("serve", "nmt serve"), loading_for_good():
        from nmt.serving.access import Access
        from nmt.serving.app import Limits
        from nmt.serving.server import Server, listen

    access, limits = Access(api_key, no_api_key), Limits(max_characters, max_queue)
    with listen(host, port, access) as listener:  # first, so that a refusal does not wait for the models
        loaded = {name: options.loaded(model, device, precision, fast) for name, model in _named(models).items()}
        Server(loaded, listener, access, limits, {"beam": beam, "max_length": max_length, "split": not no_split}).run()


def _named(models: list[str]) -> dict[str, str]:
    """By the names that clients see, which tell nothing of this machine's folders: `en-de` for runs/en-de/model."""
    named: dict[str, str] = {}
    for model in dict.fromkeys(models):
        path = Path(model).absolute()
        name = path.parent.name if path.name == "model" else path.name
        named[f"{name}-{len(named) + 1}" if name in named else name] = model
    return named
