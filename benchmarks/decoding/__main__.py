"""Beam search of width 4 beside transformers' `generate` and CTranslate2, through the API and as whole commands.

All stop at four finished outputs, as CTranslate2 does. The API is timed with its model loaded and warm.
"""

import itertools
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nmt
from benchmarks.common import NMT, options, report, run, seconds_of
from benchmarks.decoding.rivals import RIVALS
from benchmarks.shapes import model_folder
from nmt.data.sources.text import read_lines
from nmt.interop.ctranslate2.readme import decoder_start
from nmt.models.folder import read_info
from nmt.models.hub import find_model
from nmt.tokenizer.languages import Direction

CONTESTANTS = [
    *(("nmt", "fp32"), ("nmt", "bf16")),
    *(("generate", "fp32"), ("generate", "bf16")),
    *(("CTranslate2", "fp32"), ("CTranslate2", "int8")),
]


@dataclass(frozen=True)
class Case:
    model: str
    source: str
    reference: str
    lines: int
    max_length: int
    batch: int  # for the rivals
    untrained: bool = False  # so it would never end, and all outputs are made `max_length` long


BART, MULTI30K = "facebook/bart-base", ("multi30k/dev.en.gz", "multi30k/dev.de.gz")
CASES = {
    "small, 1 sentence": Case("small", *MULTI30K, 1, 100, 1),
    "small, 1,000 sentences": Case("small", *MULTI30K, 1000, 100, 64),
    "bart-base, 1 sentence": Case(BART, "alt/dev.en.gz", "alt/dev.en.gz", 1, 128, 1),
    "bart-base, 64 sentences": Case(BART, "alt/dev.en.gz", "alt/dev.en.gz", 64, 128, 32),
    "bart-base, 16 documents": Case(BART, "scitldr/dev.src.gz", "scitldr/dev.src.gz", 16, 64, 16),
}
FAMILY_CASES = {
    "t5-small": Case("google-t5/t5-small", *MULTI30K, 128, 100, 32),
    "opus-mt": Case("opus-mt", *MULTI30K, 64, 18, 32, untrained=True),
    "nllb": Case("nllb", *MULTI30K, 32, 18, 32, untrained=True),
}


def commands(name, precision, device, folder, job, files):
    """A loaded decoder, and the command line that does the same."""
    if name != "nmt":
        line = [
            sys.executable,
            "-m",
            "benchmarks.decoding.rivals",
            name,
            precision,
            device,
            folder,
            json.dumps(job),
            *files,
        ]
        return RIVALS[name](folder, precision, device, job), line
    search = {"beam": 4, "no_repeat_ngram": 0, **{key: job[key] for key in ("max_length", "min_length", "prefix")}}
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in search.items()]
    line = [*NMT, "generate", folder, "--input", files[0], "--output", files[1], "--early-stopping=true", *flags]
    model = nmt.load(folder, device=device, precision=precision)
    return lambda lines: model.generate(lines, early_stopping=True, **search), [
        *line,
        "--precision",
        precision,
        "--device",
        device,
    ]


def measure(case, folder, converted, arguments, scratch):
    count = case.lines * (arguments.scale if case.lines > 1 else 1)
    lines, references = (
        list(itertools.islice(read_lines(arguments.corpora / f), count)) for f in (case.source, case.reference)
    )
    files = scratch / "input.txt", scratch / "output.txt"
    files[0].write_text("".join(f"{line}\n" for line in lines), "utf-8")
    info = read_info(folder)
    tag = info.tokenizer.template.tag.format(info.first_languages[1])
    job = {
        "max_length": case.max_length,
        "min_length": case.max_length if case.untrained else 0,
        "batch": case.batch,
        "prefix": "".join(info.prefixes.get(Direction("en", "de", "translate"), [])),
        "target_prefix": [tag if token == "L" else token for token in decoder_start(info)[1]],
    }
    ours = {}
    for name, precision in CONTESTANTS:
        if name not in ("nmt", *arguments.rivals) or precision not in arguments.precisions:
            continue
        decode, line = commands(
            name, precision, arguments.device, converted if name == "CTranslate2" else folder, job, files
        )
        decode(lines[:1])
        seconds, outputs = min(seconds_of(lambda decode=decode: decode(lines)) for _ in range(5 if count == 1 else 1))
        row = {"contestant": f"{name} {precision}", "API, ms": 1000 * seconds}
        tokens = count * (case.max_length - 1) if case.untrained else len(info.tokenizer.encode(outputs).ids)
        row["tokens/s"] = tokens / seconds
        if name == "nmt":
            ours[precision] = seconds
        elif precision in ours:
            row["nmt is"] = seconds / ours[precision]
        if not case.untrained:
            row["BLEU"] = f"{nmt.evaluate(outputs, references, metrics=['bleu']).values['bleu']:.2f}"
        row |= {} if arguments.api_only else {"command, s": run(*line).seconds}
        print(row, file=sys.stderr)
        yield row


def main():
    parser = options(__doc__)
    parser.add_argument("--small", help="a Multi30k en-de model; by default one is trained for three minutes")
    cases, precisions = CASES | FAMILY_CASES, ["fp32", "bf16", "int8"]
    parser.add_argument("--precisions", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(CASES))
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--scale", type=int, default=1, help="times as many inputs, as far as the files go")
    parser.add_argument("--api-only", action="store_true")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        models = dict.fromkeys(cases[name].model for name in arguments.cases)
        if "small" in models and not arguments.small:
            pairs = {
                side: str(arguments.corpora / f"multi30k/train.{code}.gz")
                for side, code in (("source", "en"), ("target", "de"))
            }
            arguments.small = nmt.finetune(
                {"output": str(scratch / "run"), "data": {"train": [pairs]}}, ["train.minutes=3", "model.preset=tiny"]
            ).folder
        for index, model in enumerate(models):
            own = scratch / str(index)
            folder = find_model(arguments.small) if model == "small" else model_folder(model, arguments.corpora, own)
            if "CTranslate2" in arguments.rivals:
                nmt.to_ctranslate2(folder, own / "converted")
            for name in (name for name in arguments.cases if cases[name].model == model):
                rows += [
                    {"case": name} | row for row in measure(cases[name], folder, own / "converted", arguments, scratch)
                ]
    report(rows, arguments)


if __name__ == "__main__":
    main()
