"""What a model card must say, so that a reader of plain transformers knows where the text may differ."""

from nmt.models.info import ModelInfo
from nmt.tokenizer.languages import Direction


def beyond_transformers(info: ModelInfo) -> list[str]:
    """Sentences that say what nmt does for this model, and plain `generate` does not."""
    directions = info.directions or [Direction(*info.first_languages, "translate")]
    texts = [info.training_text(direction) for direction in directions]
    searches = [info.search_for(direction.task) for direction in directions]
    forms = " or ".join(sorted({text.source.form for text in texts}))
    facts = {
        f"It spells the input as the training text was: in Unicode form {forms}, with single spaces, and without "
        "invisible characters that training did not use.": True,
        "It takes a line's sentences one by one and rejoins them, since the model was trained on single sentences "
        "and would drop some of a paragraph.": any(text.single_sentences for text in texts),
        "It copies a line that has no letters.": any(text.copies_letterless for text in texts),
        "It raises the output's length limit for an input longer than those in training.": any(
            info.output_limit_grows(direction.task) for direction in directions
        ),
        "It limits each output's length in proportion to its input's.": any(
            search.max_length_ratio or search.min_length_ratio for search in searches
        ),
        "It decodes a summary that loops again, with repeated trigrams banned.": any(s.retry_loops for s in searches),
        "It has search settings for each task; `generation_config.json` holds the first's.": bool(info.task_search),
        f"It flags an input beyond the model's {info.config.positions:,} positions and an output that met the length "
        "limit, and drops bytes that spell no character.": True,
    }
    return [sentence for sentence, holds in facts.items() if holds]
