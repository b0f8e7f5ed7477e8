"""A translator on text as people type it: BLEU on altered copies of a test set, and how many literals come through.

"Plain" is the same model with --no-split, which gives it each line as it is.
"""

import itertools

import numpy as np
import regex
from sacrebleu import corpus_bleu

import nmt
from benchmarks.common import options, report
from nmt.data.sources.text import read_lines

EMOJI = ["😀", "🐕", "👍🏽", "❤️", "🇩🇪", "👨‍👩‍👧", "🔥🔥", "✅"]
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def mistyped(line, rng):
    """One word loses a letter, or has two swapped, or has its neighbour on a QWERTY keyboard."""
    words = list(regex.finditer(r"\b[a-z]{4,}\b", line))
    if not words:
        return line
    word, keys = words[rng.integers(len(words))], "qwertyuiopasdfghjklzxcvbnmn"
    at = word.start() + int(rng.integers(1, len(word[0]) - 1))
    slips = line[at + 1], line[at + 1] + line[at], keys[keys.index(line[at]) + 1] + line[at + 1]
    return line[:at] + slips[rng.integers(3)] + line[at + 2 :]


ALTERED = {
    "Clean": lambda line, rng: line,
    "Capitals": lambda line, rng: line.upper(),
    "Title Case": lambda line, rng: regex.sub(r"(?<!\S)\p{Ll}", lambda letter: letter[0].upper(), line),
    "Curly apostrophes": lambda line, rng: line.replace("'", "’"),
    "No final stop": lambda line, rng: line.rstrip(" ."),
    "A typo in each line": mistyped,
}


def word(rng):
    return "".join(rng.choice(SYLLABLES, 3))


def at_the_end(line, text):
    return regex.sub(r"\s*\.?\s*\Z", lambda stop: f" {text}{stop[0].strip()}", line, count=1)


def with_number(line, rng):
    """In place of one that the line has, if it has any."""
    number = str(rng.integers(1000, 10**6))
    changed = regex.sub(r"(?<!\S)\d+(?!\S)", number, line, count=1)
    return changed if changed != line else at_the_end(line, f"with the number {number}"), number


def with_link(line, rng):
    link = [f"https://{word(rng)}.org/{word(rng)}?id={rng.integers(999)}", f"{word(rng)}@{word(rng)}.com"]
    link = link[rng.integers(2)]
    return [f"{line} {link}", at_the_end(line, f"at {link}")][rng.integers(2)], link


def with_emoji(line, rng):
    words, emoji = line.split(), str(rng.choice(EMOJI))
    words.insert(rng.choice([0, len(words) // 2, len(words)]), emoji)
    return " ".join(words), emoji


def with_name(line, rng):
    name = word(rng).title()
    return at_the_end(line, f"in {name}"), name


INSERTED = {"Numbers": with_number, "Links": with_link, "Emoji": with_emoji, "Names": with_name}


def main():
    parser = options(__doc__)
    parser.add_argument("model", help="it translates from English")
    parser.add_argument("--set", default="multi30k")
    parser.add_argument("--to", default="de")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--lines", type=int, default=1000)
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--prefix")
    parser.add_argument("--rows", nargs="+", choices=ALTERED | INSERTED, default=[*ALTERED, *INSERTED])
    arguments, rows = parser.parse_args(), []
    files = (arguments.corpora / arguments.set / f"{arguments.split}.{code}.gz" for code in ("en", arguments.to))
    sources, references = (list(itertools.islice(read_lines(file), arguments.lines)) for file in files)
    model = nmt.load(arguments.model, device=arguments.device, fast=arguments.fast)

    for name in arguments.rows:
        rng, row = np.random.default_rng(0), {"input": name}
        made = [INSERTED[name](line, rng) if name in INSERTED else (ALTERED[name](line, rng), "") for line in sources]
        for way, split in (("plain", False), ("default", True)):
            outputs = model.generate(
                [line for line, _ in made], "en", arguments.to, split=split, prefix=arguments.prefix
            )
            bare = [output.replace(literal, "") for output, (_, literal) in zip(outputs, made, strict=True)]
            row[f"{way}: BLEU, any case"] = f"{corpus_bleu(bare, [references], lowercase=True).score:.2f}"
            if name in INSERTED:
                kept = [literal in output for output, (_, literal) in zip(outputs, made, strict=True)]
                row[f"{way}: % kept"] = 100 * np.mean(kept)
        rows.append(row)
    report(rows, arguments)


if __name__ == "__main__":
    main()
