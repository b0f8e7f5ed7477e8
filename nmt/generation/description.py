"""What a model card must say, so that a reader of plain transformers knows where the text may differ."""

from nmt.models.info import ModelInfo
from nmt.tokenizer.languages import Direction
from nmt.tokenizer.template import MARIAN


def first_prefix(info: ModelInfo) -> str:
    """One that suits the first direction, for an example of use."""
    directions = info.directions or list(info.prefixes)
    choices = info.prefixes.get(directions[0], [""]) if directions else [""]
    return "" if "" in choices else choices[0]


def typed_lead(info: ModelInfo) -> str:
    """What a user of plain transformers puts before the text. Marian's tokenizer alone does not add its tag itself."""
    template = info.tokenizer.template
    is_typed = template.stock_class == MARIAN.stock_class and template.tag
    return (f"{template.tag.format(info.first_languages[1])} " if is_typed else "") + first_prefix(info)


def prefix_list(info: ModelInfo) -> str:
    """In Markdown; empty for a model without prefixes."""
    return "\n".join(
        f"- {direction}: {' or '.join(f'`{prefix.strip()}`' if prefix else 'none' for prefix in prefixes)}"
        for direction, prefixes in info.prefixes_in_use.items()
    )


def beyond_transformers(info: ModelInfo) -> list[str]:
    """Sentences that say what nmt does for this model, and plain `generate` does not."""
    directions = info.directions or [Direction(*info.first_languages, "translate")]
    texts = [info.training_text(direction) for direction in directions]
    searches = [info.search_for(direction.task) for direction in directions]
    forms = " or ".join(sorted({text.source.form for text in texts}))
    kinds = " or ".join(dict.fromkeys(kind for text in texts for kind in text.literals))
    cases = "capitals" if info.imported else "capitals or Title Case"
    translates = any(direction.source != direction.target for direction in directions)
    facts = {
        f"It spells the input as the training text was: in Unicode form {forms}, with single spaces, and without "
        "invisible characters that training did not use.": True,
        "It takes a line's sentences one by one and rejoins them, since the model was trained on single sentences "
        "and would drop some of a paragraph.": any(text.single_sentences for text in texts),
        "It copies a line that has no letters.": any(text.copies_letterless for text in texts),
        "It copies the number or bullet that leads a sentence.": any(
            text.single_sentences and text.copies_letterless for text in texts
        ),
        f"It gives the words of an input in {cases} their usual case, and answers capitals in capitals.": translates,
        f"Where an output loses one of the input's {kinds}, it translates again with a stand-in, "
        "and puts that back.": bool(kinds),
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
