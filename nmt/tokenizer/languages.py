"""One notion of a language for file names, options, tags and metrics: `de`, `deu_Latn` and `de-DE` are the same."""

import functools
import re
import tarfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import langcodes
from langcodes.data_dicts import DEFAULT_SCRIPTS, LANGUAGE_ALPHA3, LIKELY_SUBTAGS, NORMALIZED_MACROLANGUAGES
from langcodes.registry_parser import parse_registry

from nmt.config.tasks import TaskName
from nmt.errors import ConfigError

UNNAMED = "xx"  # the language of text that names none

# For character classes of the `regex` module. Unicode assigns the two Japanese length marks to no script.
KANA = r"\p{Hiragana}\p{Katakana}ーｰ"
UNSPACED = rf"\p{{Han}}{KANA}\p{{Thai}}\p{{Khmer}}\p{{Lao}}\p{{Myanmar}}\p{{Tibetan}}"
CLOSERS = r"\p{Pe}\p{Pf}\p{Pi}'\""
SENTENCE_END = rf"\p{{Sentence_Terminal}}[{CLOSERS}]*"

# Where translation corpora and models depart from the Unicode CLDR. NLLB tells Twi from Akan, for one.
_MACROLANGUAGES = NORMALIZED_MACROLANGUAGES | {"nb": "no", "pbt": "ps", "quy": "qu", "fil": "tl", "tw": "tw"}
_UNDOUBTED_SCRIPTS = DEFAULT_SCRIPTS | {"zh": "Hans"}
_HOME_REGIONS = {"pt": "PT", "ar": "001"}  # pt_BR and ar_EG are named to set them apart from pt and ar

_COMPRESSION = {"gz", "bz2", "xz", "zst"}
# Most of these are also the code of some language, but far more often they say what a file is for or how it is stored.
_ROLES = {
    *("src", "tgt", "trg", "ref", "hyp", "sys", "in", "inp", "out", "doc", "sum", "art", "abs", "ans"),
    *("dev", "val", "trn", "tst", "all", "old", "big", "bak", "tmp", "log", "csv", "tsv", "tmx", "xml"),
    *("res", "lst", "org", "sub", "tab", "tag"),
}
_FORMATS = {"txt", "text", "md", "dat", "sgm", "raw", "clean", "norm", "tok", "detok", "lc", "tc", "bpe", "sp", "spm"}
_FORMATS |= {"seg", "low", "cut"}
_VARIETIES = {"zh-tw", "fr-ca", "fr-ch", "fr-be", "de-ch", "nl-be"}  # not pairs with Twi, Catalan and the like
_CODE_IN_A_NAME = re.compile(r"[A-Za-z]{2,3}([_-]([A-Za-z]{2,4}|\d{3})){0,2}")


@dataclass(frozen=True)
class Direction:
    source: str
    target: str
    task: TaskName

    def __str__(self) -> str:
        return f"{self.source} -> {self.target} ({self.task})"


def checked_language(code: str) -> str:
    """The code as tags spell it: `EN` and `en` are one language."""
    match = re.fullmatch(r"([A-Za-z][A-Za-z0-9]*)([_-][\w-]+)?", code, re.ASCII)
    if not match:
        raise ConfigError(f"'{code}' is not a language code. Use letters, digits, _ and -, as in de or pt_BR.")
    return match[1].lower() + (match[2] or "")


@dataclass(frozen=True)
class _Parts:
    """What a code states. `zho_Hant_formal` has the language zh, the script Hant, no region and the label formal."""

    language: str
    script: str | None
    region: str | None
    label: tuple[str, ...]  # whatever is neither: it makes a language of its own

    def _likely(self) -> list[str] | None:
        """[language, script, region] as the CLDR expects them."""
        keys = (f"{self.language}-{self.script}", f"{self.language}-{self.region}", self.language)
        return next((LIKELY_SUBTAGS[key].split("-") for key in keys if key in LIKELY_SUBTAGS), None)

    @property
    def likely_script(self) -> str | None:
        likely = self._likely()
        return self.script or (likely[1] if likely else None)

    @property
    def likely_region(self) -> str | None:
        likely = self._likely()
        return self.region or _HOME_REGIONS.get(self.language) or (likely[2] if likely else None)


@functools.lru_cache(4096)
def _parts(code: str) -> _Parts:
    first, *subtags = re.split("[_-]", code.lower())
    language, script, region, label = first, None, None, []
    if langcodes.tag_is_valid(first):
        standard = langcodes.Language.get(first)  # prs is Persian as in Afghanistan
        language, script, region = standard.language or first, standard.script, standard.territory
    for subtag in subtags:
        stated = langcodes.Language.get(f"und-{subtag}") if langcodes.tag_is_valid(f"und-{subtag}") else None
        if stated and stated.script:
            script = stated.script
        elif stated and stated.territory:
            region = None if subtag == "xx" else stated.territory  # mBART's way to state none
        else:
            label.append(subtag)
    return _Parts(_MACROLANGUAGES.get(language, language), script, region, tuple(label))


def is_standard(code: str) -> bool:
    """Whether the code begins with that of a language in ISO 639."""
    language = _parts(code).language
    return language not in ("und", "mul", "mis", "zxx") and langcodes.tag_is_valid(language)


def primary_language(code: str | None) -> str:
    """The shortest standard code of the macrolanguage: `zh` for `cmn_Hant` and `zh_CN`. `xx` if there is none."""
    return _parts(code).language if code and is_standard(code) else UNNAMED


def script_of(code: str) -> str | None:
    """The script that the code states, or else the language's usual one, as in ISO 15924: `Cyrl` for `ru`."""
    return _parts(code).likely_script


def nllb_code(code: str) -> str | None:
    """A bare code in NLLB's style, if its script is known: `bre_Latn` for `br`."""
    script = script_of(code)
    return f"{LANGUAGE_ALPHA3.get(code, code)}_{script}" if script and code.isalpha() else None


def is_one_language(code: str) -> bool:
    """Whether a name in an opus-mt model's files is one language, and no group such as `gem`, `mul` or `ROMANCE`."""
    if not (code.isalpha() and code.islower() and is_standard(code)):
        return False
    return len(code) == 2 or not any(
        e.get("Subtag") == code and e.get("Scope") == "collection" for e in parse_registry()
    )


def variety_of(code: str) -> tuple[object, ...]:
    """Equal for codes that only spell one thing differently: `en`, `eng_Latn` and `en-US`, but not `en-GB`."""
    parts = _parts(code)
    return parts.language, parts.likely_script, parts.likely_region, parts.label


def is_spelling_of(code: str, known: str) -> bool:
    """Whether `code` says nothing that sets it apart from its match `known`, as `pt_BR` does beside `pt`."""
    return code.isalnum() or variety_of(code) == variety_of(known)


def _serves(known: _Parts, wanted: _Parts, any_region: bool = False) -> bool:
    if (known.language, known.label) != (wanted.language, wanted.label):
        return False
    scripts = {known.likely_script, wanted.likely_script} - {None}
    if len(scripts) > 1 and (wanted.script or wanted.region):
        return False
    return any_region or len({known.region, wanted.region} - {None}) < 2


def same_language(one: str, other: str) -> bool:
    """Whether nothing that the codes state sets them apart. `pt` is `pt_BR` and is `pt_PT`, but those two differ."""
    return _serves(_parts(one), _parts(other)) or _serves(_parts(other), _parts(one))


def best_match(code: str, known: Iterable[str], *, any_region: bool = False) -> str | None:
    """The one of `known` that `code` means, if any. If it could mean several, as `sr` may, that is refused."""
    wanted, names = _parts(code), list(dict.fromkeys(known))
    if code in names:
        return code

    def closeness(name: str) -> tuple[bool, ...]:
        parts = _parts(name)
        script = wanted.likely_script if wanted.script or wanted.region else _UNDOUBTED_SCRIPTS.get(wanted.language)
        return parts == wanted, parts.likely_script == script, parts.region == wanted.region, parts.region is None

    fitting = [name for name in names if _serves(_parts(name), wanted, any_region)]
    best = max(map(closeness, fitting), default=None)
    closest = [name for name in fitting if closeness(name) == best]
    if len(set(map(variety_of, closest))) > 1:
        raise ConfigError(f"The language {code} could be {' or '.join(closest)}. State which (--from, --to).")
    return closest[0] if closest else None


def _extensions(path: str | Path) -> list[str]:
    extensions = Path(path).name.split(".")[1:]
    return extensions[:-1] if extensions and extensions[-1].lower() in _COMPRESSION else extensions


def extension_of(path: str | Path) -> str:
    """The file's last extension, compression aside."""
    return ["", *_extensions(path)][-1]


def language_of(name: str | Path, known: Collection[str] = ()) -> str | None:
    """The language that a name gives: train.de, train.deu.txt.gz, pairs.jsonl#translation.de or memory.tmx#de-DE.

    A code among `known`, such as a model's own, counts whatever else it could mean.
    """
    file, _, field = str(name).rpartition("#")
    endings = [field.rpartition(".")[2].strip()] if file and not Path(name).exists() else _extensions(name)
    is_tar = endings[-1:] == ["tar"] and Path(name).is_file() and tarfile.is_tarfile(name)  # or it is Rarámuri
    if is_tar or endings[-1:] in (["zip"], ["tgz"]):
        endings.pop()
    if endings[1:] and endings[-1] not in known and _is_rare_code(endings[-1]) and _is_common_code(endings[-2]):
        endings.pop()  # in train.en.new, `new` is more likely a word than Newari
    for depth, ending in enumerate(reversed(endings)):
        if ending in known and ending != UNNAMED:
            return ending
        if ending.lower() in _FORMATS:
            continue
        if ending.lower() in _ROLES or not _CODE_IN_A_NAME.fullmatch(ending) or _is_pair(ending):
            return None
        # A last extension may be a code of the user's own. One further in could be any word.
        return checked_language(ending) if depth == 0 or is_standard(ending) else None
    return None


def _is_common_code(ending: str) -> bool:
    """Of a language that has a code of two letters."""
    is_code = _CODE_IN_A_NAME.fullmatch(ending) and ending.lower() not in _ROLES | _FORMATS and not _is_pair(ending)
    return bool(is_code) and is_standard(ending) and len(primary_language(ending)) == 2


def _is_rare_code(ending: str) -> bool:
    return len(ending) == 3 and ending.isalpha() and ending.lower() not in _ROLES and not _is_common_code(ending)


def _is_pair(ending: str) -> bool:
    """`en-de` is two languages, whereas `en-DE`, `en-us` and `pt-br` are one."""
    first, _, second = ending.replace("_", "-").partition("-")
    if not (second.islower() and len(second) <= 3 and is_standard(second)) or first == second:
        return False
    return not LIKELY_SUBTAGS.get(first, "").endswith(f"-{second.upper()}") and f"{first}-{second}" not in _VARIETIES
