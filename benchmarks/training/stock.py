"""The transformers contestants: python -m benchmarks.training.stock FOLDER KIND.

Prints the time and the real target tokens of each update. The loops get batches that are noised, sorted and padded
beforehand. KIND is `trainer`, or an attention kernel with `compiled-` or `allocator-` before it.
"""

import json
import random
import sys
import time
from pathlib import Path

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from nmt.runtime.devices import DTYPES
from nmt.runtime.tuning import reserved_heap, tune_process

PAD, IGNORED = 1, -100


def sequences(examples):
    """nmt's examples as pairs of the encoder's input and the decoder's whole sequence."""
    sides = zip(examples.source, examples.target, examples.labels, strict=True)
    return [(source, [target[0], *labels]) for source, target, labels in sides]


def read_examples(folder):
    sides = ((folder / f"{name}.txt").read_text().splitlines() for name in ("source", "target"))
    return [tuple(list(map(int, side.split())) for side in pair) for pair in zip(*sides, strict=True)]


def padded(examples):
    def pad(sequences, value):
        return pad_sequence([torch.tensor(ids) for ids in sequences], True, value)

    sources, targets = zip(*examples, strict=True)
    return {
        "input_ids": pad(sources, PAD),
        "attention_mask": pad(([1] * len(ids) for ids in sources), 0),
        "decoder_input_ids": pad((ids[:-1] for ids in targets), PAD),
        "labels": pad((ids[1:] for ids in targets), IGNORED),
    }


def sorted_batches(examples, tokens, seed=1):
    """Sorted by the side with more tokens and then by the other, cut by real target tokens, and shuffled."""
    major = max((0, 1), key=lambda side: sum(len(example[side]) for example in examples))
    batches, size = [[]], 0
    for example in sorted(examples, key=lambda example: (len(example[major]), len(example[1 - major]))):
        if size + len(example[1]) - 1 > tokens:
            batches, size = [*batches, []], 0
        batches[-1].append(example)
        size += len(example[1]) - 1
    return random.Random(seed).sample(batches[:-1], len(batches) - 1)


def create_model(job, attention):
    config = transformers.AutoConfig.for_model(**job["model"], use_cache=False)
    return transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation=attention).to(job["device"])


def loop(model, batches, job, rate=lambda step: 1):
    """The tuned loop. Yields each update's loss and real target tokens."""
    device, dtype = job["device"], DTYPES[job["precision"]]
    matrices = [p for name, p in model.named_parameters() if p.ndim == 2 and "embed_positions" not in name]
    others = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, job["lr"], (0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)

    def loss_of(labels, **inputs):
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            logits = model(**inputs).logits.flatten(0, 1)
            return torch.nn.functional.cross_entropy(logits, labels.flatten(), label_smoothing=job["label_smoothing"])

    loss_of = torch.compile(loss_of, dynamic=True) if job.get("compiled") else loss_of
    for batch in batches:
        model.train()
        loss = loss_of(**{name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()})
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
        yield loss.detach(), int((batch["labels"] != IGNORED).sum())


def trainer(model, examples, job, folder):
    """Seq2SeqTrainer as transformers' translation example runs it: random batches of so many examples."""
    sizes, rows = [], []

    def collate(chosen):
        batch = padded([item["example"] for item in chosen])
        sizes.append(int((batch["labels"] != IGNORED).sum()))
        return batch

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *arguments, **more):
            rows.append((time.time(), sizes[len(rows)]))

    arguments = transformers.Seq2SeqTrainingArguments(
        folder / "trainer",
        max_steps=job["steps"] // 2,  # it is far behind, and slow to time
        per_device_train_batch_size=round(job["batch_tokens"] * len(examples) / sum(len(e[1]) - 1 for e in examples)),
        learning_rate=job["lr"],
        label_smoothing_factor=job["label_smoothing"],
        bf16=job["precision"] == "bf16",
        fp16=job["precision"] == "fp16",
        use_cpu=job["device"] == "cpu",
        save_strategy="no",
        report_to=[],
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    data = [{"example": example} for example in examples]
    transformers.Seq2SeqTrainer(model, arguments, collate, data, callbacks=[Clock()]).train()
    return rows


def main(folder, kind):
    job, examples = json.loads((folder / "job.json").read_text()), read_examples(folder)
    if kind == "trainer":
        rows = trainer(create_model(job, "sdpa"), examples, job, folder)
    else:
        if "allocator" in kind:
            tune_process()
            heap = reserved_heap(2**33)
            heap.__enter__()  # for the rest of this process
        batches = [padded(batch) for batch in sorted_batches(examples, job["batch_tokens"])[: job["steps"]]]
        model = create_model(job, kind.rpartition("-")[2])
        updates = loop(model, batches, job | {"compiled": kind.startswith("compiled")})
        rows = [(time.time(), tokens) for _, tokens in updates]
    gpu_bytes = torch.cuda.max_memory_allocated() if job["device"] == "cuda" else 0
    print(json.dumps({"updates": rows, "gpu_bytes": gpu_bytes}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
