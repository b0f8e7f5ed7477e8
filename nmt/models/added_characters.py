"""First weights for characters that a tokenizer has gained."""

from nmt.models.weights import BIAS, OUTPUT_MATRIX, SOURCE_TABLE, TABLE, StateDict
from nmt.tokenizer.wrapper import Tokenizer

_SPREAD = 0.5  # the share that a new row keeps of its random distance from the mean row, which tells characters apart


def start_near_unknown(state_dict: StateDict, old: Tokenizer, new: Tokenizer) -> None:
    """Moves their rows, in tables that have just grown, to that of `<unk>`.

    The model has read and written them as `<unk>` so far. From the mean row, a rare one would take too long to
    overtake it: t5-small would go on writing "<unk>pfel" for "Äpfel".
    """
    target = old.target_side, new.target_side
    for name, (before, after) in {TABLE: target, OUTPUT_MATRIX: target, SOURCE_TABLE: (old, new)}.items():
        if name in state_dict and (ids := _formerly_unknown(before, after)):
            table = state_dict[name]
            table[ids] = table[before.unk_id] + _SPREAD * (table[ids] - table[: len(before)].mean(0))
            if name == TABLE:
                state_dict[BIAS][0, ids] = state_dict[BIAS][0, before.unk_id].item()


def _formerly_unknown(old: Tokenizer, new: Tokenizer) -> list[int]:
    added = [i for i in range(len(old), len(new)) if len(new.pieces[i]) == 1]
    return [i for i in added if [token.id for token in old.backend.model.tokenize(new.pieces[i])] == [old.unk_id]]
