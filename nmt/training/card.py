"""The model card. It names no file and quotes no text, so that it can be published as it is."""

import json

from nmt.config.loading import flatten
from nmt.planning.plan import Plan

_SETTINGS = ("model.dropout", "model.lora_rank", "data.max_length", "data.temperature", "seed")
_TRAINING = (
    "steps epochs minutes batch_tokens batch_examples optimizer lr warmup_steps schedule weight_decay "
    "label_smoothing r_drop precision"
)
_USE = """```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

folder = "."  # where this file is
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSeq2SeqLM.from_pretrained(folder)
inputs = tokenizer(["Your text goes here."], return_tensors="pt", padding=True, truncation=True)
print(tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True))
```"""


def model_card(plan: Plan) -> str:
    info, state, settings = plan.info, plan.state, flatten(plan.config)
    shape, family = info.config, info.tokenizer.template
    languages = sorted({code.partition("_")[0] for d in info.directions for code in (d.source, d.target)} - {"xx"})
    tasks = list(dict.fromkeys(direction.task for direction in info.directions))
    chosen = [*_SETTINGS, *(f"train.{name}" for name in _TRAINING.split())]
    # Scores of single dev sets are left out, as they are known by file names.
    scores = [f"| {name} | {value:.2f} |" for name, value in state.best_scores.items() if "/" not in name]
    sections = [
        f"---\nlibrary_name: transformers\nlanguage: {json.dumps(languages)}\ntags: {json.dumps(tasks)}\n---",
        f"# {'mBART' if shape.pre_norm else 'BART'}: {', '.join(map(str, info.directions))}",
        f"{shape.encoder_layers}+{shape.decoder_layers} layers of width {shape.d_model}, {shape.vocab_size:,} ids, "
        f"{shape.parameters:,} parameters. Trained with nmt for {state.best_step or state.step:,} updates, "
        f"{'from an earlier model' if plan.config.model.init else 'from scratch'}.",
        f"## Use\n\nThis runs {info.directions[0]}:\n\n{_USE}",
        f"The encoder reads `{family.source}` and the decoder's sequence is `{family.target}`, "
        "where X and Y are the texts"
        + (f" and S and L their languages' tags, spelt `{family.tag.format('CODE')}`." if family.tag else "."),
        "## Training data\n\n| Direction | Examples | Target tokens |\n|---|---|---|\n"
        + "\n".join(f"| {c.direction} | {len(c):,} | {c.report.target_tokens:,} |" for c in plan.train),
        "## Settings\n\n| Setting | Value |\n|---|---|\n"
        + "\n".join(f"| {name} | {settings[name]} |" for name in chosen if settings[name] is not None),
        "## Scores\n\n" + ("| On the dev sets | |\n|---|---|\n" + "\n".join(scores) if scores else "None were taken."),
    ]
    return "\n\n".join(sections) + "\n"
