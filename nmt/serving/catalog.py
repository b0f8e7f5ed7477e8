"""What the served models can do, and which of them a request means."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nmt.config.tasks import TASKS, TaskName
from nmt.errors import ConfigError, require_choice
from nmt.generation.model import Model
from nmt.serving.languages import public_codes
from nmt.tokenizer.directions import known_directions, main_directions
from nmt.tokenizer.languages import UNNAMED, best_match, checked_language
from nmt.tokenizer.prefix import default_prefix

_LISTED = 8  # languages in an error


@dataclass(frozen=True)
class Offer:
    """One task of one model, from any of `sources` to any of `targets`. The language `xx` stands for all."""

    name: str
    model: Model
    task: TaskName | None  # an imported model may not say
    sources: Mapping[str, str]  # from the public codes to the model's own
    targets: Mapping[str, str]
    prefixes: Sequence[str] = ()

    def __str__(self) -> str:
        sources, targets = (
            f"{len(codes)} languages" if len(codes) > _LISTED else "any" if UNNAMED in codes else "/".join(codes)
            for codes in (self.sources, self.targets)
        )
        return f"{self.name} ({self.task or 'task not recorded'}, {sources} -> {targets})"


@dataclass(frozen=True)
class Choice:
    """An offer, settled. Requests with equal choices can share a batch."""

    model: Model
    source: str  # as the model spells it
    target: str
    prefix: str
    by_line: bool  # each line of a text is an input of its own


class Catalog:
    def __init__(self, models: Mapping[str, Model]) -> None:
        self.names = list(models)
        self.offers = [offer for name, model in models.items() for offer in _offers(name, model)]

    @cached_property
    def translations(self) -> dict[str, list[str]]:
        """Each language's targets. One that is only ever a target has none."""
        found: dict[str, list[str]] = {}
        for offer in self.offers:
            if offer.task == "translate":
                for source in offer.sources:
                    others = (target for target in offer.targets if target != source or target == UNNAMED)
                    found[source] = sorted({*found.get(source, ()), *others})
                found |= {target: [] for target in offer.targets if target not in found}
        return found

    def sources_for(self, target: str | None) -> list[str]:
        """The languages from which some model translates into `target`."""
        offers = [offer for offer in self.offers if offer.task == "translate" and _matches(target, offer.targets)]
        if not offers:
            raise self._unserved("translate", None, target)
        return list(dict.fromkeys(source for offer in offers for source in offer.sources))

    def choose(
        self, name: str | None, task: str | None, source: str | None, target: str | None, prefix: str | None
    ) -> Choice:
        """None fits anything. Of models that do the same, the first answers; what is ambiguous is refused."""
        if name:
            require_choice("model", name, self.names)
        if task:
            require_choice("task", task, TASKS)
        fitting = [
            (offer, its_source, its_target)
            for offer in self.offers
            if name in (None, offer.name) and (task in (None, offer.task) or (not offer.task and task != "translate"))
            for its_source in _matches(source, offer.sources)
            for its_target in _matches(target, offer.targets)
        ]
        if not fitting:
            raise self._unserved(task, source, target)

        def guesses(offer: Offer, its_source: str, its_target: str) -> int:
            """A model that is known to do what was stated goes before one that merely may."""
            unknown = (task and not offer.task, source and its_source == UNNAMED, target and its_target == UNNAMED)
            return sum(map(bool, unknown))

        fewest = min(guesses(*fit) for fit in fitting)
        best = [fit for fit in fitting if guesses(*fit) == fewest]
        if len({(offer.task or offer.name, *languages) for offer, *languages in best}) > 1:
            listed = "; ".join(dict.fromkeys(str(offer) for offer, _, _ in best))
            raise ConfigError(f"The request fits {listed}. Say which is meant, by source, target, task or model.")
        offer, source, target = best[0]
        if prefix is None:
            prefix = default_prefix(offer.prefixes, offer, "in the field prefix")
        by_line = offer.task is not None and TASKS[offer.task].by_sentence
        return Choice(offer.model, offer.sources[source], offer.targets[target], prefix, by_line)

    def _unserved(self, task: str | None, source: str | None, target: str | None) -> ConfigError:
        asked = f"{task or 'take'} {source or 'any'} -> {target or 'any'}"
        return ConfigError(f"No model here can {asked}. The server has {'; '.join(map(str, self.offers))}.")


def _offers(name: str, model: Model) -> Iterator[Offer]:
    info, tokenizer = model.info, model.info.tokenizer
    known = main_directions(known_directions(tokenizer, info.directions) or list(info.prefixes))
    if tokenizer.template.tag and tokenizer.languages and not info.directions:  # imported, so any tag may be asked for
        sources = tokenizer.languages if tokenizer.template.tags_source else [known[0].source if known else UNNAMED]
        yield Offer(name, model, "translate", public_codes(sources), public_codes(tokenizer.languages))
    elif known:
        for direction in known:
            languages = public_codes([direction.source]), public_codes([direction.target])
            yield Offer(name, model, direction.task, *languages, info.prefixes.get(direction, ()))
    else:
        yield Offer(name, model, None, public_codes([UNNAMED]), public_codes([UNNAMED]))


def _matches(code: str | None, codes: Mapping[str, str]) -> list[str]:
    """The public codes that a request's `code` may mean. Where it states none, two show that there are several."""
    if code is None:
        return list(codes)[:2]
    if code in codes:
        return [code]
    own = best_match(checked_language(code), codes.values()) or UNNAMED
    return [public for public in codes if codes[public] == own]
