"""The transforms that `data.augment` names, in the order in which they must run."""

from collections.abc import Collection, Sequence

from nmt.config.schema import Augmentation
from nmt.data.alignment.phrases import PhraseTable
from nmt.data.cache import Cache
from nmt.data.corpus import Corpus
from nmt.data.transforms.base import Transform
from nmt.data.transforms.names import Names
from nmt.data.transforms.phrases import PhraseMixing
from nmt.data.transforms.typos import Typos
from nmt.errors import ConfigError
from nmt.tokenizer.wrapper import Tokenizer


def augmentations(
    names: Collection[Augmentation], corpora: Sequence[Corpus], tokenizer: Tokenizer, max_length: int, cache: Cache
) -> list[Transform]:
    if tokenizer.target_side is not tokenizer and {*names} - {"typos"}:
        raise ConfigError("This model segments its two languages differently, so data.augment can only be [typos].")
    specs, template = [corpus.spec for corpus in corpora], tokenizer.template
    rooms = max_length - template.source_specials, max_length - template.target_specials
    transforms: list[Transform] = []
    if "phrases" in names:
        tables = {index: PhraseTable(c, cache) for index, c in enumerate(corpora) if c.spec.can_be_augmented}
        transforms.append(PhraseMixing(tables, rooms))
    if "names" in names:
        transforms.append(Names(specs, tokenizer, rooms))
    if "typos" in names:
        transforms.append(Typos(specs, tokenizer, rooms))
    return transforms
