"""How well and how fast corpora are checked and cleaned.

planted    a fifth of the pairs get a fault: the share of each kind that `nmt clean` removes, and of the sound pairs
shifts     how far from the true line a shift is reported
bleu       models of equal budget on the whole corpus, the faulty one, its sound pairs alone, and the cleaned one
paracrawl  the AUC of the pair scores against human labels, beside Bicleaner's
speed      CPU time of the cheap checks beside tokenizing, and of all of `nmt clean`
"""

import json
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np

import nmt
from benchmarks.common import NMT, options, report, run
from nmt.cleaning.clean import model_evidence
from nmt.cleaning.misalignment import choose_threshold
from nmt.cleaning.search import learn_scorer, pair_scores
from nmt.config.request import Request
from nmt.data.cache import Cache
from nmt.data.checks.scan import Scan
from nmt.data.checks.subwords import Side
from nmt.data.sources.text import read_lines
from nmt.data.store import TokenStore
from nmt.tokenizer.languages import Direction

FAULTS = ("duplicate", "misaligned", "untranslated", "language")
INDIGENOUS = ("aym", "bzd", "cni", "gn", "hch", "nah", "oto", "shp", "tar")
CORPORA = {"alt": ("alt", "en", "vi")} | {code: (f"americasnlp/{code}", "es", code) for code in INDIGENOUS}


def pairs_of(corpora, name):
    """Without the corpus's own exact duplicates and blank sides."""
    folder, *codes = CORPORA[name]
    pairs = zip(*(read_lines(corpora / folder / f"train.{code}.gz") for code in codes), strict=True)
    return list(dict.fromkeys(pair for pair in pairs if all(map(str.strip, pair))))


def plant(pairs, foreign, rng):
    """Rows of a source, a target and a fault or None. Each fault takes the place of a twentieth of the pairs."""
    count, rows = len(pairs) // 20, [(*pair, None) for pair in pairs]
    spoilt = rng.sample(range(100, len(pairs)), count * len(FAULTS))
    duplicated, misaligned, untranslated, in_another_language = (spoilt[kind :: len(FAULTS)] for kind in range(4))
    for line, other in zip(misaligned, misaligned[1:] + misaligned[:1], strict=True):
        rows[line] = pairs[line][0], pairs[other][1], "misaligned"
    for line in untranslated:
        rows[line] = pairs[line][0], pairs[line][0], "untranslated"
    for line, text in zip(in_another_language, rng.sample(foreign, count), strict=True):
        rows[line] = pairs[line][0], text, "language"
    sound = sorted(set(range(len(pairs))) - set(spoilt))
    for line in duplicated:
        rows[line] = *pairs[sound[rng.randrange(np.searchsorted(sound, line))]], "duplicate"
    return rows


def planted_rows(arguments, name):
    foreign = list(read_lines(arguments.corpora / "mafand/wol/train.fr.gz"))
    return plant(pairs_of(arguments.corpora, name), foreign, random.Random(arguments.seed))


def shifted(rows, line):
    """The target loses a line, counted from 0, and gains one at its end."""
    targets = [row[1] for row in rows]
    return list(zip((row[0] for row in rows), targets[:line] + targets[line + 1 :] + [targets[line]], strict=True))


def written(rows, stem, codes):
    files = [stem.with_suffix(f".{code}") for code in codes]
    for side, file in enumerate(files):
        file.write_text("".join(f"{row[side]}\n" for row in rows), encoding="utf-8")
    return files


def sides_of(files, folder, tokenizer=None):
    tokenizer = tokenizer or nmt.build_tokenizer(files, tempfile.mkdtemp(dir=folder))
    return tuple(Side(TokenStore.of(file, tokenizer, Cache(str(folder)))) for file in files)


def scan_of(sides, codes, folder):
    return Scan(*sides, Direction(*codes, "translate"), Path(tempfile.mkdtemp(dir=folder)))


def planted(arguments, folder):
    for name in arguments.sets:
        rows = planted_rows(arguments, name)
        nmt.clean(*written(rows, folder / name, CORPORA[name][1:]), folder / name)
        with (folder / name / "removed.jsonl").open(encoding="utf-8") as file:
            removed = np.isin(1 + np.arange(len(rows)), [json.loads(row)["line"] for row in file])
        kinds = np.array([row[2] or "sound" for row in rows])
        shares = {f"{kind} removed, %": 100 * removed[kinds == kind].mean() for kind in (*FAULTS, "sound")}
        yield {"corpus": name, "pairs": len(rows), **shares}


def shifts(arguments, folder):
    for name in arguments.sets:
        rows, codes, rng = planted_rows(arguments, name), CORPORA[name][1:], random.Random(arguments.seed)
        tokenizer, errors = sides_of(written(rows, folder / name, codes), folder)[0].store.tokenizer, []
        for trial, line in enumerate(rng.sample(range(len(rows) // 10, len(rows) * 9 // 10), 10)):
            files = written(shifted(rows, line), folder / f"{name}{trial}", codes)
            found = scan_of(sides_of(files, folder, tokenizer), codes, folder).shifts
            errors.append(abs(found[0].first - (line + 1)) if found else len(rows))
        within = sum(error <= 10 for error in errors)
        yield {"corpus": name, "of 10 shifts, within 10 lines": within, "largest error": max(errors)}


def bleu(arguments, folder):
    rows, test = planted_rows(arguments, "alt"), [arguments.corpora / f"alt/test.{code}.gz" for code in ("en", "vi")]
    corpora = {"whole": written(pairs_of(arguments.corpora, "alt"), folder / "whole", ("en", "vi"))}
    corpora["sound"] = written([row for row in rows if not row[2]], folder / "sound", ("en", "vi"))
    corpora["faulty"] = written(rows, folder / "faulty", ("en", "vi"))
    cleaned = nmt.clean(*corpora["faulty"], folder / "cleaned")
    corpora["cleaned"] = cleaned.source, cleaned.target
    for index, name in enumerate(arguments.trained or corpora):
        source, target = corpora[name]
        data = {"train": [{"source": source, "target": target}], "dev_size": 0}
        train = {"steps": arguments.steps, "batch_tokens": 1024}
        config = {"output": str(folder / f"run{index}"), "data": data, "model": {"preset": "micro"}, "train": train}
        model = nmt.load(nmt.finetune(config | {"device": arguments.device}).folder, device=arguments.device)
        outputs = model.generate(list(read_lines(test[0])), beam=1)
        yield {"corpus": name, **nmt.evaluate(outputs, read_lines(test[1]), "vi", ["bleu", "chrf"]).values}


def paracrawl(arguments, folder):
    """Valid and free translations against misaligned and wrong-language pairs. The threshold is the one that
    `nmt clean` finds on dev, without labels."""
    codes, model = ("en", "de"), arguments.model and nmt.load(arguments.model, device=arguments.device)
    texts = {
        kind: [list(read_lines(arguments.corpora / f"paracrawl/{split}.{kind}.gz")) for split in arguments.splits]
        for kind in (*codes, "label", "bicleaner")
    }
    splits = np.repeat(arguments.splits, list(map(len, texts["en"])))
    sources, targets, labels, bicleaner = (np.concatenate(parts) for parts in texts.values())
    sides = sides_of(written(list(zip(sources, targets, strict=True)), folder / "crawl", codes), folder)
    scan, scores = scan_of(sides, codes, folder), np.full(len(labels), -np.inf)  # the cheap checks' verdict is final
    direction = Direction(*codes, "translate")
    evidence = model_evidence(model, sides[0].store.tokenizer, direction, arguments.prefix) if model else None
    scorer, sampled = learn_scorer(scan, sides, evidence)
    for lines, found in pair_scores(scan, sides, scorer, sampled):
        scores[lines] = found
    threshold = choose_threshold(scorer.sample_scores[splits[sampled] == "dev"], scorer.random_scores)
    for split in arguments.splits:
        good, bad = (np.isin(labels, kinds) & (splits == split) for kinds in (["V", "F"], ["A", "L"]))
        row = {"split": split, "good": int(good.sum()), "bad": int(bad.sum())}
        for name, values in {"nmt": scores, "Bicleaner": bicleaner.astype(float)}.items():
            above, level = values[good, None] > values[bad], values[good, None] == values[bad]
            row[f"AUC, {name}"] = f"{above.mean() + level.mean() / 2:.3f}"
        yield row | {f"{k} removed, %": 100 * np.mean(scores[v] < threshold) for k, v in (("bad", bad), ("good", good))}


def speed(arguments, folder):
    """Pairs are made by joining two of Multi30k's, so that they are distinct, and as long as those of news."""
    from nmt.planning.description import describe_corpora
    from nmt.planning.plan import make_plan
    from nmt.runtime.devices import choose_device

    texts = [list(read_lines(arguments.corpora / f"multi30k/train.{code}.gz")) for code in ("en", "de")]
    for count in arguments.pairs:
        drawn = np.random.default_rng(0).integers(len(texts[0]), size=(count, 2)).tolist()
        files = written([[f"{t[one]} {t[other]}" for t in texts] for one, other in drawn], folder / "big", ("en", "de"))
        data = {"train": [{"source": files[0], "target": files[1]}], "cache": str(folder / f"cache{count}")}
        started = time.process_time()
        plan = make_plan(Request.load({"data": data}), "finetune", choose_device("cpu"), None, 1e11)
        planned = time.process_time()
        list(describe_corpora(plan))
        checking = time.process_time() - planned
        command = [*NMT, "clean", "--source", files[0], "--target", files[1], "--output", folder / f"clean{count}"]
        before = sum(os.times()[2:4])
        peak = run(*command).peak_bytes
        yield {
            "pairs": count,
            "start without checks, s": planned - started,
            "checks, s": checking,
            "checked pairs a second": count / checking,
            "nmt clean, s": sum(os.times()[2:4]) - before,
            "its peak, MB": peak / 1e6,
        }


def main():
    parts = {part.__name__: part for part in (planted, shifts, bleu, paracrawl, speed)}
    parser = options(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--sets", nargs="+", default=list(CORPORA), choices=CORPORA, help="for planted and shifts")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--steps", type=int, default=1500, help="for bleu")
    parser.add_argument("--trained", nargs="+", choices=["whole", "sound", "faulty", "cleaned"], help="for bleu")
    parser.add_argument("--model", help="for paracrawl: the model that judges the pairs, in place of the aligner")
    parser.add_argument("--prefix", help="of that model's sources")
    parser.add_argument("--splits", nargs="+", default=["dev", "test"], help="for paracrawl")
    parser.add_argument("--pairs", nargs="+", type=int, default=[100_000, 1_000_000], help="for speed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(list(parts[arguments.part](arguments, Path(folder))), arguments)


if __name__ == "__main__":
    main()
