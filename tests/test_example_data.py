import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu

DATA = Path(__file__).parents[1] / "examples" / "data"


def corpus_files(folder):
    return sorted(path for path in folder.iterdir() if path.suffix in {".en", ".de", ".src", ".tgt"})


def lines(name):
    return (DATA / name).read_text(encoding="utf-8").splitlines()


def sentences(*splits):
    """Every sentence, those inside stories too, of the files whose second name is one of `splits`."""
    names = [path.name for path in corpus_files(DATA) if path.name.split(".")[1] in splits]
    return {part.strip() for name in names for line in lines(name) for part in line.split(".") if part}


def test_committed_files_are_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, DATA / "generate.py", tmp_path], check=True)

    assert [path.name for path in corpus_files(tmp_path)] == [path.name for path in corpus_files(DATA)]
    assert [path.name for path in corpus_files(tmp_path) if path.read_bytes() != (DATA / path.name).read_bytes()] == []


def test_no_held_out_sentence_is_trained_on():
    training, dev, test = sentences("train", "en", "de"), sentences("dev"), sentences("test")

    assert training and dev and test
    assert not training & (dev | test)
    assert not dev & test


@pytest.mark.parametrize("task", ["paraphrase", "summarize"])
def test_copying_the_source_or_its_first_sentence_scores_low(task):
    sources, targets = lines(f"{task}.test.src"), lines(f"{task}.test.tgt")
    first_sentences = [source.split(".")[0] + "." for source in sources]

    assert sacrebleu.corpus_bleu(sources, [targets]).score < 20
    assert sacrebleu.corpus_bleu(first_sentences, [targets]).score < 20
