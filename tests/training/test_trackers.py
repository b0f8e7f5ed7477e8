import os

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nmt
from nmt.errors import ConfigError
from tests.helpers import config_file, lines_of, rows, run, sample_pair, settings


def test_tensorboard_and_other_trackers_get_every_step(tmp_path):
    nmt.finetune(settings(tmp_path, "train.trackers=[tensorboard]"))
    for folder in (tmp_path / "tensorboard", tmp_path / "tensorboard" / "nmt"):  # ours, and that of accelerate
        logged = EventAccumulator(str(folder)).Reload().Scalars("loss")
        assert [event.value for event in logged] == pytest.approx([row["loss"] for row in rows(tmp_path)])
    with pytest.raises(ConfigError, match="Did you mean wandb"):
        nmt.finetune(settings(tmp_path / "other", "train.trackers=[wanb]"))


@pytest.mark.slow
def test_weights_and_biases_gets_the_figures_but_no_text_and_no_file_name(tmp_path):
    dev = sample_pair(tmp_path, 4, "dev")
    config = config_file(settings(tmp_path / "secret", "train.trackers=[wandb]", dev=[dev]))
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    run("finetune", config, env=offline, cwd=tmp_path)
    [record] = (tmp_path / "secret").glob("wandb/offline-*/*.wandb")
    sent = record.read_bytes().decode(errors="replace")
    assert all(name in sent for name in ("dev_bleu", "grad_norm", "train.batch_tokens"))
    assert not any(private in sent for private in (lines_of(dev["source"])[0], "dev.en", "secret.yaml"))
