"""What a model card must say, so that a reader of plain transformers knows where the text may differ."""

from nmt.models.folder import ModelInfo


def beyond_transformers(info: ModelInfo) -> list[str]:
    """Sentences that say what nmt does for this model, and plain `generate` does not."""
    if info.search.max_length_ratio or info.search.min_length_ratio:
        return ["It limits each output's length in proportion to its input's."]
    return []
