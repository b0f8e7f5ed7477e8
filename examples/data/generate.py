"""Write the toy English and German corpora: python generate.py [FOLDER]."""

import argparse
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Pair = tuple[str, str]
SEED = 1


class Word(NamedTuple):
    en: str
    de: str
    gender: str = ""  # of a German noun: m, f or n


class Verb(NamedTuple):
    present: str
    past: str
    de_present: str
    de_participle: str
    passive: str  # the participle that a paraphrase uses, mostly a synonym's


def rows(table: str) -> list[list[str]]:
    return [row.strip().split("/") for row in table.split(",")]


def words(table: str) -> list[Word]:
    return [Word(*row) for row in rows(table)]


# No weak masculine nouns (Junge, Student) and no adjectives that change their stem (teuer, hoch):
# the endings below are then all the declension there is.
PEOPLE = words("""
    man/Mann/m, father/Vater/m, brother/Bruder/m, son/Sohn/m, uncle/Onkel/m, king/König/m, baker/Bäcker/m,
    farmer/Landwirt/m, doctor/Arzt/m, cook/Koch/m, guest/Gast/m, hunter/Jäger/m, teacher/Lehrer/m, woman/Frau/f,
    mother/Mutter/f, sister/Schwester/f, daughter/Tochter/f, aunt/Tante/f, queen/Königin/f, witch/Hexe/f,
    singer/Sängerin/f, dancer/Tänzerin/f, child/Kind/n, girl/Mädchen/n""")
THINGS = words("""
    ball/Ball/m, hat/Hut/m, chair/Stuhl/m, table/Tisch/m, key/Schlüssel/m, coat/Mantel/m, spoon/Löffel/m,
    basket/Korb/m, ring/Ring/m, carpet/Teppich/m, lamp/Lampe/f, bag/Tasche/f, cup/Tasse/f, bottle/Flasche/f,
    clock/Uhr/f, box/Kiste/f, door/Tür/f, flute/Flöte/f, cap/Mütze/f, fork/Gabel/f, book/Buch/n, picture/Bild/n,
    car/Auto/n, boat/Boot/n, bed/Bett/n, knife/Messer/n, shirt/Hemd/n, bicycle/Fahrrad/n, dress/Kleid/n,
    pillow/Kissen/n""")
TRAITS = words("""
    old/alt, young/jung, clever/klug, happy/fröhlich, sad/traurig, rich/reich, poor/arm, kind/nett, quiet/still,
    brave/mutig, polite/höflich, strong/stark""")
LOOKS = words("""
    red/rot, green/grün, blue/blau, white/weiß, black/schwarz, yellow/gelb, big/groß, small/klein, new/neu,
    old/alt, pretty/hübsch, cheap/billig, heavy/schwer, dirty/schmutzig""")
PLACES = words("""
    in the garden/im Garten, in the kitchen/in der Küche, in the town/in der Stadt, in the forest/im Wald,
    in the park/im Park, in the village/im Dorf, in the cellar/im Keller, at the market/auf dem Markt,
    at the station/am Bahnhof, at the lake/am See, on the bridge/auf der Brücke, on the street/auf der Straße,
    behind the house/hinter dem Haus, near the church/bei der Kirche""")
ANY_TIMES = words("""
    today/heute, on Monday/am Montag, on Friday/am Freitag, on Sunday/am Sonntag, in the morning/am Morgen,
    in the evening/am Abend, in winter/im Winter, in summer/im Sommer""")
PAST_TIMES = ANY_TIMES + words("yesterday/gestern, last week/letzte Woche, last year/letztes Jahr")
PRESENT_TIMES = ANY_TIMES + words("now/jetzt, every day/jeden Tag")
VERBS = [
    Verb(*row)
    for row in rows("""
    sees/saw/sieht/gesehen/noticed, finds/found/findet/gefunden/discovered, buys/bought/kauft/gekauft/purchased,
    sells/sold/verkauft/verkauft/sold, cleans/cleaned/putzt/geputzt/wiped, fixes/fixed/repariert/repariert/repaired,
    hides/hid/versteckt/versteckt/concealed, takes/took/nimmt/genommen/taken, gets/got/bekommt/bekommen/received,
    needs/needed/braucht/gebraucht/required, loses/lost/verliert/verloren/mislaid,
    draws/drew/zeichnet/gezeichnet/sketched, checks/checked/prüft/geprüft/inspected,
    chooses/chose/wählt/gewählt/selected, steals/stole/stiehlt/gestohlen/stolen,
    touches/touched/berührt/berührt/touched""")
]
GIVING_VERBS = [
    Verb(*row)
    for row in rows("""
    gives/gave/gibt/gegeben/given, shows/showed/zeigt/gezeigt/shown, brings/brought/bringt/gebracht/brought,
    sends/sent/schickt/geschickt/sent""")
]
SYNONYMS = dict(
    rows("""
    big/large, small/little, pretty/lovely, cheap/inexpensive, dirty/grubby, clever/smart, happy/cheerful,
    sad/unhappy, rich/wealthy, kind/nice, quiet/silent, brave/bold, polite/courteous, father/dad, mother/mum,
    doctor/physician, cook/chef, guest/visitor, woman/lady, child/kid, carpet/rug, box/crate, bicycle/bike,
    forest/woods""")
)

# By case and gender: the definite article and the adjective ending after it, then the same for the indefinite.
DECLENSION = {
    "nominative": {"m": "der e ein er", "f": "die e eine e", "n": "das e ein es"},
    "accusative": {"m": "den en einen en", "f": "die e eine e", "n": "das e ein es"},
    "dative": {"m": "dem en einem en", "f": "der en einer en", "n": "dem en einem en"},
}


def join(*parts: str) -> str:
    return " ".join(part for part in parts if part)


def sentence(*parts: str) -> str:
    text = join(*parts)
    return text[0].upper() + text[1:] + "."


NOTHING = Word("", "")


class NounPhrase(NamedTuple):
    noun: Word
    adjective: Word = NOTHING
    definite: bool = True

    def english(self, reworded: bool = False) -> str:
        parts = (self.adjective.en, self.noun.en)
        text = join(*(SYNONYMS.get(part, part) if reworded else part for part in parts))
        return join("the" if self.definite else "an" if text[0] in "aeiou" else "a", text)

    def german(self, case: str) -> str:
        forms = DECLENSION[case][self.noun.gender].split()
        article, ending = forms[:2] if self.definite else forms[2:]
        return join(article, self.adjective.de and self.adjective.de + ending, self.noun.de)


class Clause(NamedTuple):
    subject: NounPhrase
    verb: Verb
    thing: NounPhrase
    recipient: NounPhrase | None
    past: bool
    time: Word
    place: Word
    fronted: Word  # the time, the place or NOTHING

    def unless_fronted(self, phrase: Word) -> Word:
        return NOTHING if phrase == self.fronted else phrase

    def english(self) -> str:
        return sentence(
            self.fronted.en,
            self.subject.english(),
            self.verb.past if self.past else self.verb.present,
            self.recipient.english() if self.recipient else "",
            self.thing.english(),
            self.unless_fronted(self.place).en,
            self.unless_fronted(self.time).en,
        )

    def german(self) -> str:
        subject = self.subject.german("nominative")
        finite = "hat" if self.past else self.verb.de_present
        # The finite verb comes second, so a fronted phrase pushes the subject behind it.
        opening = (subject, finite) if self.fronted == NOTHING else (self.fronted.de, finite, subject)
        adverbials = join(self.unless_fronted(self.time).de, self.unless_fronted(self.place).de)
        thing = self.thing.german("accusative")
        return sentence(
            *opening,
            self.recipient.german("dative") if self.recipient else "",
            # A known object precedes time and place; a new one follows them.
            join(thing, adverbials) if self.thing.definite else join(adverbials, thing),
            self.verb.de_participle if self.past else "",
        )

    def passive(self) -> str:
        """The same event with synonyms, in the passive, and with the time at the other end."""
        time_first = self.time != self.fronted
        return sentence(
            self.time.en if time_first else "",
            self.thing.english(reworded=True),
            "was" if self.past else "is",
            self.verb.passive,
            "to " + self.recipient.english(reworded=True) if self.recipient else "",
            "by " + self.subject.english(reworded=True),
            *(SYNONYMS.get(word, word) for word in self.place.en.split()),
            "" if time_first else self.time.en,
        )


class Grammar:
    def __init__(self, seed: int) -> None:
        # Only random() is promised to give the same numbers in every Python version.
        self.random = random.Random(seed).random

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.random() * len(choices))]

    def maybe(self, choices: Sequence[Word], chance: float) -> Word:
        return self.pick(choices) if self.random() < chance else NOTHING

    def people(self) -> list[Word]:
        """Two different people."""
        first = self.pick(PEOPLE)
        return [first, self.pick([person for person in PEOPLE if person != first])]

    def clause(self) -> Clause:
        subject, recipient = self.people()
        giving, past = self.random() < 0.15, self.random() < 0.5
        time = self.maybe(PAST_TIMES if past else PRESENT_TIMES, 0.45)
        place = self.maybe(PLACES, 0 if giving else 0.3)
        return Clause(
            subject=NounPhrase(subject, self.maybe(TRAITS, 0.35), self.random() < 0.7),
            verb=self.pick(GIVING_VERBS if giving else VERBS),
            thing=NounPhrase(self.pick(THINGS), self.maybe(LOOKS, 0.45), self.random() < 0.5),
            recipient=NounPhrase(recipient) if giving else None,
            past=past,
            time=time,
            place=place,
            fronted=self.pick([time, place, NOTHING]),
        )

    def translation(self) -> Pair:
        clause = self.clause()
        return clause.english(), clause.german()

    def paraphrase(self) -> Pair:
        clause = self.clause()
        return clause.english(), clause.passive()

    def summary(self) -> Pair:
        """A story of a gift. The giver is named only in sentence 1, its look in 2 and its new owner in 3."""
        giver, owner = self.people()
        while giver.gender == "n":  # English needs "he" or "she", which a neuter noun does not settle
            giver, owner = self.people()
        pronoun = "he" if giver.gender == "m" else "she"
        gift = NounPhrase(self.pick(THINGS), self.pick(LOOKS), definite=False)
        story = join(
            sentence(self.pick(PAST_TIMES).en, NounPhrase(giver).english(), "was", self.pick(PLACES).en),
            sentence("there", pronoun, self.pick(["bought", "found", "got", "chose", "stole"]), gift.english()),
            sentence(
                self.pick(["then", "later"]),
                pronoun,
                self.pick(["gave", "sent", "brought"]),
                NounPhrase(gift.noun).english(),
                "to",
                NounPhrase(owner, self.maybe(TRAITS, 0.3)).english(),
            ),
        )
        return story, sentence(NounPhrase(owner).english(), "got", gift.english(), "from", NounPhrase(giver).english())


def sentences(pair: Pair) -> set[str]:
    return {part for side in pair for part in re.split(r"(?<=\.) ", side)}


def draw(make: Callable[[], Pair], count: int, banned: set[str]) -> list[Pair]:
    """`count` pairs with different sources, none of which holds a banned sentence."""
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        pair = make()
        if all(text not in banned and 5 <= len(text.split()) <= 14 for text in sentences(pair)):
            pairs[pair[0]] = pair[1]
    return list(pairs.items())


def corpora() -> dict[str, list[str]]:
    """The lines of every file, by its name."""
    grammar = Grammar(SEED)
    tasks = [
        ("translate", ("en", "de"), grammar.translation, 2000),
        ("paraphrase", ("src", "tgt"), grammar.paraphrase, 1500),
        ("summarize", ("src", "tgt"), grammar.summary, 1000),
    ]
    files: dict[str, list[str]] = {}
    held_out: set[str] = set()

    # The held-out sets are drawn first, so that every training set can avoid all of them.
    for task, suffixes, make, _ in tasks:
        for split in ("dev", "test"):
            pairs = draw(make, 100, held_out)
            held_out.update(*map(sentences, pairs))
            for side, suffix in enumerate(suffixes):
                files[f"{task}.{split}.{suffix}"] = [pair[side] for pair in pairs]
    # Each language has its own draw: monolingual text must not be parallel text in disguise.
    for side, language in enumerate(("en", "de")):
        pairs = draw(grammar.translation, 100, held_out)
        held_out.update(*map(sentences, pairs))
        files[f"mono.dev.{language}"] = [pair[side] for pair in pairs]

    for task, suffixes, make, count in tasks:
        pairs = draw(make, count, held_out)
        for side, suffix in enumerate(suffixes):
            files[f"{task}.train.{suffix}"] = [pair[side] for pair in pairs]
    for side, language in enumerate(("en", "de")):
        files[f"mono.{language}"] = [pair[side] for pair in draw(grammar.translation, 3000, held_out)]
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the toy English and German corpora.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent, help="default: this script's")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in corpora().items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
