"""The three stages, in one run folder. What that holds says which of them are done."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from nmt import api
from nmt.backtranslation.corpora import Job, balanced, is_to_translate, plan_jobs, reverse_corpora, reverse_of
from nmt.backtranslation.synthesis import synthesize
from nmt.checkpoint.run_folder import MARKER, claimed, sharing_failures
from nmt.config.loading import ConfigSource, Overrides
from nmt.config.request import Request, with_settings
from nmt.data.cache import Cache
from nmt.data.sources.text import Text
from nmt.errors import ConfigError, RunError
from nmt.models.hub import find_model
from nmt.models.weights import weight_files
from nmt.paths import user_path
from nmt.planning.start import Start, find_start
from nmt.runtime.distributed import Cluster
from nmt.runtime.files import file_hash, key_of, remove_partial
from nmt.runtime.formats import Format
from nmt.runtime.terminal import showing_logs
from nmt.training.run import Result

log = logging.getLogger(__name__)

RECORD_FORMAT = Format()
RECORD, REVERSE, SYNTHETIC = "backtranslation.json", "reverse", "synthetic"
# The record's keys. It has the hash of each from the moment that translation begins.
_INPUTS = {
    "pairs": "other training pairs",
    "text": "other monolingual text",
    "excluded": "other dev sets or excluded files",
    "reverse": "another reverse model",
}


@showing_logs()
def backtranslate(
    config: ConfigSource | Request,
    overrides: Overrides = (),
    *,
    reverse: str | os.PathLike[str] | None = None,
    exclude: Sequence[str | Path] | str | Path = (),
) -> Result:
    """Like `finetune`, but the monolingual `text` of data.train is translated into tagged synthetic pairs.

    The settings also train the model that does so, unless `reverse` names one. No sentence of the dev sets, or of
    a file in `exclude`, becomes the target of a synthetic pair. The same call resumes.
    """
    request = api.as_request(config, overrides)
    data, output = request.config.data, request.config.output or "runs/backtranslate"
    texts = [corpus for corpus in data.train if is_to_translate(corpus)]
    others = [corpus for corpus in data.train if not is_to_translate(corpus)]
    if not (texts and others):
        raise ConfigError(
            "Back-translation needs pairs, and text in their target language. Give --source, --target and --text, "
            "or both kinds of corpus in data.train."
        )
    request, folder = _changed(request, {"output": output, "data.train": others}), user_path(output)
    excluded = [exclude] if isinstance(exclude, str | Path) else list(exclude)

    with closing(Cluster(request.config.device)) as cluster:
        with cluster.sync_errors():
            cache = Cache(data.cache)
            start = find_start(request, None, cache)
            text_hashes = [cache.text_hash(corpus.text) for corpus in texts]  # refuses a pipe before it is drained
            jobs = plan_jobs(texts, start.train, folder / SYNTHETIC)
            unseen: list[Text] = [*excluded, *(text for spec in start.dev for text in spec.texts)]
            inputs = {
                "pairs": key_of([[*map(cache.text_hash, spec.texts)] for spec in start.train]),
                "text": key_of(text_hashes, [[job.folder.name, job.text.direction.target] for job in jobs]),
                "excluded": key_of(sorted(set(map(cache.text_hash, unseen)))),
            }
        with _owned(folder, cluster) as recorded:
            _require_same(inputs, recorded, folder)
            to_do = cluster.broadcast([index for index, job in enumerate(jobs) if not job.folder.exists()])
            if to_do or reverse:
                if not recorded and reverse:
                    api.inspect(request, examples=1)  # the checks that training the reverse model would have made
                elif not recorded:
                    log.info(f"Training the reverse model in {folder / REVERSE}.")
                    api.finetune(_reverse_request(request, start, jobs, folder / REVERSE))
                model = os.fspath(reverse) if reverse else _own_reverse(folder)
                inputs["reverse"] = key_of([file_hash(file) for file in weight_files(find_model(model))])
                _require_same(inputs, recorded, folder)
                if to_do:
                    _translate([jobs[index] for index in to_do], model, unseen, request, inputs)

        corpora = [*start.train, *(job.corpus() for job in jobs)]
        if data.temperature is None and corpora[0].weight is None:
            corpora = balanced(corpora)
        log.info(f"Training on the real and the synthetic pairs in {folder}.")
        return api.finetune(_changed(request, {"data.train": [spec.to_config() for spec in corpora]}))


def _changed(request: Request, values: Mapping[str, Any]) -> Request:
    return Request(with_settings(request.config, values), request.stated.union(values))


def _reverse_request(request: Request, start: Start, jobs: Sequence[Job], folder: Path) -> Request:
    """It is validated only in the directions in which it will translate. A teacher knows the other ones."""
    dev = [spec for spec in start.dev if any(spec.direction == job.direction for job in jobs)]
    corpora = {"data.train": reverse_corpora(start.train), "data.dev": reverse_corpora(dev)}
    return _changed(request, {"output": str(folder), "model.teacher": None, **corpora})


def _own_reverse(folder: Path) -> str:
    if not (folder / REVERSE).exists():
        raise RunError(f"{folder} has text left to translate, but no reverse model. Name the same one with --reverse.")
    return str(folder / REVERSE)


@contextmanager
def _owned(folder: Path, cluster: Cluster) -> Iterator[dict[str, str]]:
    """Holds the run folder until the last stage claims it. Yields the recorded hashes of the inputs, if any."""
    with ExitStack() as stack:
        recorded = {}
        with cluster.sync_errors():
            if cluster.is_main:
                stack.enter_context(claimed(folder))
                if not (folder / RECORD).exists():
                    if any(path.name != MARKER for path in folder.glob("[!.]*")):
                        raise RunError(f"{folder} holds a run without back-translation. Choose a new --output.")
                    RECORD_FORMAT.write(folder / RECORD, {})
                remove_partial(folder / SYNTHETIC)
                recorded = RECORD_FORMAT.read(folder / RECORD)
        if cluster.size > 1:
            stack.enter_context(sharing_failures(folder, cluster.rank))
        yield cluster.broadcast(recorded)


def _require_same(inputs: Mapping[str, str], recorded: Mapping[str, str], folder: Path) -> None:
    for name, value in inputs.items():
        if recorded.get(name, value) != value:
            reusable = name in ("text", "excluded") and (folder / REVERSE).exists()
            raise RunError(
                f"{folder} holds a back-translation with {_INPUTS[name]}. Undo the change to resume it, or choose a "
                "new --output." + (f" There, --reverse {folder / REVERSE} saves training that again." * reusable)
            )


def _translate(
    jobs: Sequence[Job], name: str, unseen: Sequence[Text], request: Request, inputs: Mapping[str, str]
) -> None:
    config = request.config
    model = api.load(name, device=config.device, precision=config.train.precision, shared=True)
    with closing(model.cluster):
        for job in jobs:
            wanted, trained = reverse_of(job.direction), model.info.directions
            if model.direction(wanted.source, wanted.target) not in trained and trained:
                raise ConfigError(
                    f"The reverse model must do {wanted}, but {name} was trained for {', '.join(map(str, trained))}. "
                    "Name another, or leave out --reverse to have one trained."
                )
        if model.cluster.is_main:
            RECORD_FORMAT.write(user_path(str(config.output)) / RECORD, inputs)
        for job in jobs:
            log.info(f"Translating {job.lines:,} lines of {job.text} into {job.direction.source} with {name}.")
            synthesize(job, model, unseen)
