"""Pictures: learning curves, and where a decoder looks."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.errors import ConfigError, path_suggestion, require_choice, suggestion
from nmt.paths import user_path
from nmt.runtime.files import staged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nmt.generation.probes import CrossAttention

AXES = {
    "step": ("step", 1, "updates"),
    "tokens": ("tokens", 1e6, "million target tokens"),
    "minutes": ("seconds", 60, "minutes"),
}
_PICTURES = (".png", ".svg", ".pdf")
_MAX_TOKENS = 150  # on either side of a heat map


@contextmanager
def _figure(output: str | Path, width: float, height: float) -> Iterator["Figure"]:
    import matplotlib
    from matplotlib.figure import Figure

    path = user_path(output)
    if path.suffix.lower() not in _PICTURES:
        raise ConfigError(f"{path} is not named as a picture. End it in {', '.join(_PICTURES)}.")
    # Without parse_math, a $ in a user's text would be read as a formula.
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged(path) as aside:
            figure.savefig(aside, format=path.suffix[1:].lower(), dpi=130)


def plot_curves(
    runs: Sequence[str | Path], output: str | Path, *, x: str = "step", metrics: Sequence[str] = ()
) -> None:
    """One panel for each metric, by default the losses and the dev scores, and a line for each run and direction."""
    require_choice("axis", x, AXES)
    runs, metrics = (
        [runs] if isinstance(runs, str | os.PathLike) else runs,
        [metrics] if isinstance(metrics, str) else metrics,
    )
    if not runs:
        raise ConfigError("There is no run to plot. Give at least one run folder.")
    logs, (key, unit, label) = [_rows(user_path(run)) for run in runs], AXES[x]
    known = list(dict.fromkeys(name for rows in logs for row in rows for name in row))
    for name in metrics:
        if name not in known:
            raise ConfigError(f"No run has logged {name}.{suggestion(name, known)} They have {', '.join(known)}.")
    metrics = metrics or [name for name in known if name == "loss" or (name.startswith("dev_") and "/" not in name)]
    columns = min(len(metrics), 2)
    panel_rows = math.ceil(len(metrics) / columns)
    with _figure(output, 5.5 * columns, 3.6 * panel_rows) as figure:
        for index, metric in enumerate(metrics, 1):
            panel = figure.add_subplot(panel_rows, columns, index, xlabel=label, title=metric)
            panel.grid(alpha=0.25)
            labels = []
            for run, rows in zip(runs, logs, strict=True):
                for name, part in _curves(metric, rows).items():
                    points = [row for row in rows if name in row and key in row]
                    places, values = [row[key] / unit for row in points], [row[name] for row in points]
                    panel.plot(places, values, marker="o" if len(points) < 40 else "")
                    labels.append(f"{Path(run).resolve().name} {part}".strip())
            panel.legend(panel.lines, labels, frameon=False)


def _curves(metric: str, rows: list[dict[str, Any]]) -> dict[str, str]:
    """The keys to draw, with their labels. A mean over several directions or dev sets would hide one that fails."""
    parts = dict.fromkeys(name.partition("/")[2] for row in rows for name in row if name.startswith(f"{metric}/"))
    directions = [part for part in parts if re.fullmatch(r"\w[\w-]*-\w+|denoise|summarize|paraphrase", part)]
    return {f"{metric}/{part}": part for part in directions or parts} or {metric: ""}


def _rows(run: Path) -> list[dict[str, Any]]:
    path = run / "metrics.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.is_file() else []  # a live run may be writing the last one
    if not lines:
        raise ConfigError(
            f"{path} is missing or empty. Give a run folder that has logged some updates.{path_suggestion(run)}"
        )
    try:
        rows = [dict(json.loads(line)) for line in lines]
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{path} is damaged: {error}.") from None
    for before, row in itertools.pairwise(
        [{"tokens": 0, "seconds": 0}, *rows]
    ):  # a dev row is placed by the training row before it
        row.update({key: before[key] for key in ("tokens", "seconds") if key in before and key not in row})
    return rows


def plot_attention(attention: "CrossAttention", output: str | Path, *, layer: int | None = None) -> None:
    """The mean over heads of one layer, by default the last but one."""
    layers, _, rows, columns = attention.weights.shape
    layer = attention.alignment_layer if layer is None else layer
    if not 0 <= layer < layers:
        raise ConfigError(f"The decoder has no layer {layer}: its layers are 0 to {layers - 1}.")
    if max(rows, columns) > _MAX_TOKENS:
        raise ConfigError(f"A heat map of {rows} by {columns} tokens is unreadable. Keep each side to {_MAX_TOKENS}.")
    with _figure(output, 2.5 + 0.3 * columns, 2 + 0.3 * rows) as figure:
        panel = figure.add_subplot(title=f"Cross-attention, decoder layer {layer}")
        figure.colorbar(panel.imshow(attention.weights[layer].mean(0), cmap="Blues", vmin=0), shrink=0.7)
        panel.set_xticks(range(columns), attention.source, rotation=60, ha="right", rotation_mode="anchor")
        panel.set_yticks(range(rows), attention.target)
