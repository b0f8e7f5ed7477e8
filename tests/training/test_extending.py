"""Users' own data, transforms, metrics and callbacks, and what a call leaves of its host."""

import logging
import random
import re
import resource
import signal
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

import nmt
from nmt.errors import ConfigError, RunError
from tests.helpers import (
    SignalAt,
    assert_same_bits,
    config_file,
    last_checkpoint,
    lines_of,
    pair,
    rows,
    run,
    sample_pair,
    settings,
)
from tests.training.extended import SEEN, stutter, word_count
from tests.training.test_processes import assert_same_updates

ENGLISH, GERMAN = map(lines_of, pair("dev").values())


@pytest.mark.parametrize(
    "column", [list, np.array, pd.Series, lambda lines: datasets.Dataset.from_dict({"text": lines})["text"]]
)
def test_text_in_memory_trains_as_its_file_does(tmp_path, column):
    corpus = {"source": column(ENGLISH), "target": column(GERMAN), "source_language": "en", "target_language": "de"}
    on_file = nmt.finetune(settings(tmp_path / "file", train=[pair("dev")]))
    nmt.finetune(settings(tmp_path / "memory", train=[corpus]))
    assert_same_bits(tmp_path / "memory", on_file)
    assert ENGLISH[0] not in (tmp_path / "memory" / "config.yaml").read_text("utf-8")
    with pytest.raises(RunError, match="is not the text that it trained on"):
        nmt.finetune(settings(tmp_path / "memory", "train.steps=5", train=[corpus | {"source": column(ENGLISH[::-1])}]))


def test_a_transform_changes_what_the_model_sees_and_its_tokens_are_counted(tmp_path):
    def twice(example, rng):
        example.source, example.target = f"{nmt.MASK} <mask>", f"{example.target} {example.target}"
        return example

    config = settings(tmp_path, "train.steps=null", "train.epochs=1", "data.max_length=128", train=[pair("dev")])
    result = nmt.finetune(config, transforms=[twice])
    doubled = nmt.load(result).info.tokenizer.encode([f"{line} {line}" for line in GERMAN])
    assert rows(result)[-1]["tokens"] == len(doubled.ids) + len(GERMAN)
    shown = nmt.inspect(config, examples=1, transforms=[twice])
    assert [shown.plain[span.start : span.end] for span in shown.spans if "yellow" in span.style] == ["<mask>"]


@pytest.mark.parametrize("text", ["", "word " * 500])
def test_an_example_that_a_transform_blanks_or_takes_past_the_limit_is_used_as_it_was(tmp_path, text):
    def spoil(example, rng, share=0.03):
        if rng.random() < share:
            example.source, example.target = text, "x"
        return example

    options = "train.steps=8", "data.max_length=64"
    plain = nmt.finetune(settings(tmp_path / "plain", *options))
    assert_same_bits(nmt.finetune(settings(tmp_path / "spoilt", *options), transforms=[spoil]), plain)
    with pytest.raises(nmt.UserCodeError, match="would be trained on unchanged"):
        nmt.finetune(settings(tmp_path / "most", *options), transforms=[partial(spoil, share=0.5)])


def test_the_automatic_length_limit_has_room_for_capitals():
    def shout(example, rng):
        example.source = example.source.upper()
        return example

    shown = nmt.inspect(settings("unused"), examples=100, transforms=[shout]).plain
    sources = re.findall(r"encoder +(.*)</s>", shown)
    assert len(sources) == 100
    assert all(map(str.isupper, sources))


def test_a_run_with_a_transform_resumes_bit_for_bit_and_only_with_it(tmp_path):
    straight = nmt.finetune(settings(tmp_path / "straight", "train.steps=6"), transforms=[stutter])
    with pytest.raises(KeyboardInterrupt):
        stop = SignalAt(2, signal.SIGINT)
        nmt.finetune(settings(tmp_path / "run", "train.steps=6"), transforms=[stutter], callbacks=[stop])
    with pytest.raises(RunError, match=r"transforms from Python \(stutter\)"):
        nmt.finetune(settings(tmp_path / "run", "train.steps=6"))
    assert_same_bits(nmt.finetune(settings(tmp_path / "run", "train.steps=6"), transforms=[stutter]), straight)
    with pytest.raises(RunError, match=r"share=0\.9"):
        nmt.finetune(settings(tmp_path / "run", "train.steps=6"), transforms=[partial(stutter, share=0.9)])


def test_a_transforms_arguments_stay_out_of_what_is_published(tmp_path):
    for steps, secret in ((1, "/home/first"), (2, "/home/second")):
        transform = partial(lambda example, rng, path: example, path=secret)
        nmt.finetune(settings(tmp_path, f"train.steps={steps}"), transforms=[transform])
    assert len(nmt.info(tmp_path).changes) == 2
    assert not any(b"/home/" in path.read_bytes() for path in (tmp_path / "model").iterdir())


def test_transforms_metrics_and_callbacks_give_the_same_run_on_two_processes_twice_in_one_launch(trained, tmp_path):
    def configure(name):
        model, dev = {"init": trained, "dropout": 0}, [sample_pair(tmp_path, 5, "dev")]
        # Adam would blow the rounding noise of a gradient near zero up to a whole step.
        options = "train.select_by=words", "train.lr=0.01", "train.adam_epsilon=1e-6"
        return settings(tmp_path / name, *options, model=model, dev=dev)

    reference = nmt.finetune(configure("reference"), transforms=[stutter], metrics={"words": word_count})
    files = [config_file(configure(name)) for name in ("first", "second")]
    result = run(*files, processes=2, script=Path(__file__).with_name("extended.py"))
    for name in ("first", "second"):
        assert_same_updates(tmp_path / name, reference)
        assert [row["dev_words"] for row in rows(tmp_path / name, "dev_words")] == [
            row["dev_words"] for row in rows(reference, "dev_words")
        ]
    assert result.stdout.count(SEEN) == 2 * 3


def test_a_metric_is_logged_and_can_pick_the_best_model(tmp_path):
    values = iter([0, 1, 3, 2])  # the first is for the dry run
    config = settings(
        tmp_path / "run", "train.validate_every=1", "train.select_by=mine", dev=[sample_pair(tmp_path, 3, "dev")]
    )
    result = nmt.finetune(config, metrics={"mine": lambda hypotheses, references: np.float32(next(values))})
    assert [row["dev_mine"] for row in rows(result, "dev_mine")] == [1, 3, 2]
    assert (result.scores["dev_mine"], nmt.info(result).step) == (3, 2)
    with pytest.raises(ConfigError, match="no metric mine"):
        nmt.finetune(config, ["train.steps=5"])


def test_callbacks_see_each_event_and_can_stop_the_run(tmp_path):
    class Recorder(nmt.Callback):
        events = []  # noqa: RUF012

        def on_update(self, run):
            self.events.append(run.step)
            run.model.eval()
            torch.rand(1)
            if run.step == 3:
                run.stop()

        def on_validation(self, run, validation):
            self.events.append(sorted(validation.scores))

        def on_save(self, run, checkpoint):
            self.events.append(checkpoint.name)

    def configure(name):
        return settings(
            tmp_path / name,
            "train.steps=4",
            "train.validate_every=2",
            "train.schedule=constant",
            "train.weight_decay=0.1",
            dev=[sample_pair(tmp_path, 3, "dev")],
        )

    assert nmt.finetune(configure("run"), callbacks=[Recorder()]).step == 3
    scores = ["dev_bleu", "dev_chrf", "dev_loss"]
    assert Recorder.events == [1, 2, "step-00000002", scores, 3, "step-00000003", scores]
    assert nmt.finetune(configure("run")).step == 3
    nmt.finetune(configure("run"), ["train.steps=5"])
    assert_same_bits(tmp_path / "run", nmt.finetune(configure("straight"), ["train.steps=5"]))


class Misspelt(nmt.Callback):
    def on_updates(self, run): ...


class Misshapen(nmt.Callback):
    def on_save(self, run): ...


def unseeded(example, rng):
    example.source += f" {random.random()}"[:4]
    return example


@pytest.mark.parametrize(
    ("extension", "message"),
    [
        ({"transforms": [lambda example, rng: 1 / 0]}, "Your transform <lambda> failed with ZeroDivisionError"),
        ({"transforms": [lambda example, rng: None]}, "returned None"),
        ({"transforms": [unseeded]}, "two results for one example"),
        ({"transforms": stutter}, "as a list"),
        ({"metrics": {"mine": lambda hypotheses: 0}}, "Your metric mine failed with TypeError"),
        ({"metrics": {"mine": lambda hypotheses, references: {"a": 1}}}, "one finite number"),
        ({"metrics": {"bleu": word_count}}, "another name"),
        ({"callbacks": [Misspelt()]}, "Did you mean on_update"),
        ({"callbacks": [Misshapen()]}, r"\(self, run, checkpoint\)"),
        ({"callbacks": [Misspelt]}, "an instance"),
    ],
)
def test_a_mistake_in_the_users_code_is_named_before_the_first_update(tmp_path, extension, message):
    with pytest.raises(nmt.NmtError, match=message):
        nmt.finetune(settings(tmp_path / "run", dev=[sample_pair(tmp_path, 3, "dev")]), **extension)
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


@pytest.mark.parametrize("kind", ["transforms", "metrics", "callbacks"])
def test_a_later_failure_of_the_users_code_costs_no_update(tmp_path, kind):
    class Fuse(nmt.Callback):
        step = 0

        def on_update(self, run):
            Fuse.step = run.step
            burn("callbacks")

    def burn(where, result=None):
        if where == kind and Fuse.step >= 3:
            raise KeyError("mine")
        return result

    config = settings(
        tmp_path / "run", "train.steps=20", "train.validate_every=4", dev=[sample_pair(tmp_path, 3, "dev")]
    )
    with pytest.raises(nmt.UserCodeError, match=f"Your {kind[:-1]}") as failure:
        nmt.finetune(
            config,
            callbacks=[Fuse()],
            transforms=[lambda example, rng: burn("transforms", example)],
            metrics={"mine": lambda *texts: burn("metrics", 0)},
        )
    assert isinstance(failure.value.__cause__, KeyError)
    assert 3 <= last_checkpoint(tmp_path / "run").state.step == rows(tmp_path / "run")[-1]["step"] < 20


def test_a_call_leaves_its_host_as_it_found_it(trained, tmp_path):
    def host():
        log = logging.getLogger("nmt")
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        return log.level, list(log.handlers), generators, handlers, limits, torch.get_num_threads()

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, limits[1]))
    try:
        before, config = host(), settings(tmp_path, "model.lora_rank=2", model={"init": trained})
        nmt.load(nmt.finetune(config)).generate(["A dog."])
        nmt.inspect(config)
        assert host() == before
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.slow
def test_a_call_leaves_the_allocator_alone_unless_it_is_asked(trained, tmp_path):
    script = tmp_path / "host.py"
    script.write_text(
        "import sys, numpy, psutil, nmt\n"
        "def kept():\n"
        "    before = psutil.Process().memory_info().rss\n"
        "    numpy.ones(2**26).sum()\n"
        "    return psutil.Process().memory_info().rss - before > 2**28\n"
        "nmt.load(nmt.finetune(sys.argv[1]))\n"
        "print(kept()); nmt.tune_process(); print(kept())\n"
    )
    assert run(config_file(settings(tmp_path / "run")), script=script, warm=False).stdout.split() == ["False", "True"]
