"""transformers and CTranslate2 as a careful user would call them: sorted batches.

As a command: python -m benchmarks.decoding.rivals KIND PRECISION DEVICE FOLDER JOB INPUT OUTPUT
"""

import json
import sys
from pathlib import Path


def with_transformers(folder, precision, device, job):
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype).to(device)
    settings = {"num_beams": 4, "early_stopping": True, "no_repeat_ngram_size": 0, "max_length": job["max_length"]}
    settings["min_length"] = job["min_length"]

    def decode(lines):
        order, outputs = sorted(range(len(lines)), key=lambda index: len(lines[index])), {}
        for start in range(0, len(lines), job["batch"]):
            batch = order[start : start + job["batch"]]
            inputs = tokenizer(
                [job["prefix"] + lines[index] for index in batch], return_tensors="pt", padding=True, truncation=True
            )
            texts = tokenizer.batch_decode(model.generate(**inputs.to(device), **settings), skip_special_tokens=True)
            outputs.update(zip(batch, texts, strict=True))
        return [outputs[index] for index in range(len(lines))]

    return decode


def with_ctranslate2(folder, precision, device, job):
    import ctranslate2
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    kind = {"fp32": "float32", "int8": "int8"}[precision]
    threads = {"inter_threads": job["workers"], "intra_threads": job["threads"]}
    translator = ctranslate2.Translator(str(folder), device, compute_type=kind, **threads)

    def decode(lines):
        results = translator.translate_batch(
            [tokenizer.encode(job["prefix"] + line).tokens for line in lines],
            [job["target_prefix"]] * len(lines),
            beam_size=4,
            max_batch_size=job["batch"],
            max_decoding_length=job["max_length"] - 1,
            min_decoding_length=max(job["min_length"] - 1, 0),
        )
        return [tokenizer.decode(list(map(tokenizer.token_to_id, result.hypotheses[0]))) for result in results]

    return decode


RIVALS = {"generate": with_transformers, "CTranslate2": with_ctranslate2}

if __name__ == "__main__":
    kind, precision, device, folder, job, source, output = sys.argv[1:]
    texts = RIVALS[kind](folder, precision, device, json.loads(job))(Path(source).read_text("utf-8").splitlines())
    Path(output).write_text("".join(f"{text}\n" for text in texts), "utf-8")
