"""Whether a run's teacher can teach it. The teacher reads the student's ids, and they share a softmax."""

from nmt.data.spec import directions_of
from nmt.errors import ConfigError
from nmt.models.config import TransformerConfig
from nmt.models.factory import sized_for
from nmt.models.info import ModelInfo
from nmt.planning.start import Start
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.wrapper import Tokenizer

_ON_OUTPUTS = "train the student on the teacher's `nmt generate` output instead"


def teacher_config(start: Start, tokenizer: Tokenizer) -> TransformerConfig | None:
    """With a row for each id of `tokenizer`, the run's. A teacher that does not fit the run is refused."""
    if not start.teacher:
        return None
    teacher, settings = start.teacher.info, start.config
    name = settings.model.teacher
    if teacher.config.source_vocab_size and not start.model:
        raise ConfigError(
            f"model.teacher ({name}) has a vocabulary for each side, and a new model has one for both. Cut a student "
            f"from it with `nmt adapt` and name that in model.init, or {_ON_OUTPUTS}."
        )
    if difference := _difference(tokenizer, teacher.tokenizer):
        setting = "model.init" if settings.model.init else "tokenizer.path"
        raise ConfigError(
            f"model.teacher ({name}) has another tokenizer than {setting}: {difference}. Leave out {setting}, so "
            f"that a new model takes the teacher's, or {_ON_OUTPUTS}."
        )
    for direction in directions_of(start.train):
        if not _knows(teacher, direction):
            raise ConfigError(
                f"model.teacher ({name}) was not trained for {direction}, so it would mislead the student there. "
                "Leave those examples out, or first fine-tune the teacher on them."
            )
    return sized_for(teacher.config, tokenizer)


def _difference(student: Tokenizer, teacher: Tokenizer) -> str | None:
    """The student may have more special tokens, and more characters, which the teacher takes for <unk>."""
    for own, other in ((student, teacher), (student.target_side, teacher.target_side)):
        for index, (piece, others_piece) in enumerate(zip(own.pieces, other.pieces, strict=False)):
            if piece != others_piece:
                return f"its id {index:,} is {others_piece!r}, not {piece!r}"
        for piece in own.pieces[len(other) :]:
            if len(piece) > 1 and piece not in own.special_tokens:
                return f"it lacks {piece!r}"
    ours, theirs = (f"`{side.template.source}` and `{side.template.target}`" for side in (student, teacher))
    return f"its special tokens go as in {theirs}, not {ours}" if ours != theirs else None


def _knows(teacher: ModelInfo, direction: Direction) -> bool:
    """A model that was pretrained elsewhere has no full record, and is trusted with any language that it has."""
    if teacher.imported or not teacher.directions:
        return len(teacher.tokenizer.with_directions([direction])) == len(teacher.tokenizer)
    return any((known.source, known.target) == (direction.source, direction.target) for known in teacher.directions)
