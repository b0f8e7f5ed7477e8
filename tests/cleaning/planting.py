"""Corpora with known faults, made from the example data."""

import random

from tests.helpers import DATA, lines_of, write_lines

_SYLLABLES = {"latin": ["ja", "qu", "ypy", "xo", "zzi", "cay", "uvu", "oq"], "cyrillic": ["да", "не", "по", "ст", "ры"]}


def sound_pairs(task="translate", split="train"):
    codes = ("en", "de") if task == "translate" else ("src", "tgt")
    return list(zip(*(lines_of(DATA / f"{task}.{split}.{code}") for code in codes), strict=True))


def foreign_line(text, rng, script="latin"):
    """In a language that no identifier knows, and about as long as the text."""
    return " ".join("".join(rng.choices(_SYLLABLES[script], k=2)) for _ in text.split()) + "."


def planted(script="latin"):
    """The pairs, and the line numbers of each fault by its reason."""
    rng, sound = random.Random(0), sound_pairs()
    pairs, lines = list(sound), rng.sample(range(100, len(sound)), 6 * 70)
    faults = {
        "duplicate": lambda line: (sound[line % 100][0].upper(), sound[line % 100][1].rstrip(".")),
        "copy": lambda line: (sound[line][0], sound[line][0]),
        "swapped": lambda line: sound[line][::-1],
        "language": lambda line: (sound[line][0], foreign_line(sound[line][1], rng, script)),
        "length_ratio": lambda line: (sound[line][0], " ".join([sound[line][1]] * 3)),
        "misaligned": lambda line: (sound[line][0], sound[rng.randrange(len(sound))][1]),
    }
    places = {reason: sorted(lines[index :: len(faults)]) for index, reason in enumerate(faults)}
    for reason, fault in faults.items():
        for line in places[reason]:
            pairs[line] = fault(line)
    return pairs, {reason: [line + 1 for line in own] for reason, own in places.items()}


def written(folder, pairs, codes=("en", "de"), name="train"):
    return [write_lines(folder / f"{name}.{code}", [pair[side] for pair in pairs]) for side, code in enumerate(codes)]
