"""Dev scores as a run records them: dev_bleu is the mean over all sets, and dev_bleu/en-de that of one direction."""

from collections.abc import Iterable, Mapping

from nmt.tokenizer.languages import UNNAMED, Direction

MEAN = "mean"


def label_of(direction: Direction) -> str:
    """en-de, or within one language en-summarize."""
    if direction.source != direction.target:
        return f"{direction.source}-{direction.target}"
    return direction.task if direction.source == UNNAMED else f"{direction.source}-{direction.task}"


def by_direction(scores: Mapping[str, float], directions: Iterable[Direction]) -> dict[str, dict[str, float]]:
    """{label: {metric: value}}. Several directions are followed by their mean."""

    def of(label: str) -> dict[str, float]:
        split = ((*key.removeprefix("dev_").partition("/"), value) for key, value in scores.items())
        return {metric: value for metric, _, own, value in split if own == label}

    labels = list(dict.fromkeys(map(label_of, directions)))
    table = {labels[0]: of("")} if len(labels) == 1 else {label: of(label) for label in labels} | {MEAN: of("")}
    return {label: values for label, values in table.items() if values}


def format_scores(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.{3 if name == 'loss' else 2}f}" for name, value in values.items())


def format_table(table: Mapping[str, Mapping[str, float]]) -> str:
    if len(table) == 1:
        return format_scores(*table.values())
    return "; ".join(f"{label}: {format_scores(values)}" for label, values in table.items())
