"""The Eole contestant, run by the Python of Eole's own environment: python -P eole.py FOLDER."""

import json
import sys
import time
from pathlib import Path

import torch
from eole.config.run import TrainConfig
from eole.train_single import main as train
from eole.trainer import Trainer


def main(folder):
    job = json.loads((folder / "job.json").read_text())
    sizes, rows, step = job["model"], [], Trainer._train_step
    (folder / "vocabulary.txt").write_text("".join(f"{token}\t1\n" for token in range(4, sizes["vocab_size"])))
    # Eole puts its own start and end tokens around each target.
    targets = (line.split()[1:-1] for line in (folder / "target.txt").read_text().splitlines())
    (folder / "bare.txt").write_text("".join(" ".join(ids) + "\n" for ids in targets))

    def timed(self, batches, *arguments, **more):
        step(self, batches, *arguments, **more)
        rows.append((time.time(), sum(int((batch["tgtlen"] - 1).sum()) for batch in batches)))

    Trainer._train_step = timed
    model = {
        "architecture": "transformer",
        "layers": sizes["encoder_layers"],
        "hidden_size": sizes["d_model"],
        "heads": sizes["encoder_attention_heads"],
        "transformer_ff": sizes["encoder_ffn_dim"],
        "mlp_activation_fn": "gelu",
        "add_qkvbias": True,
        "add_ffnbias": True,
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "embeddings": {"word_vec_size": sizes["d_model"], "position_encoding_type": "Learned", "n_positions": 1026},
    }
    training = {
        "model_path": str(folder / "eole"),
        "train_steps": job["steps"],
        "save_checkpoint_steps": 0,
        "batch_type": "tokens",
        "batch_size": round(job["batch_tokens"] * job["longer_side"] * 1.08),  # it counts the longer side, padded
        "batch_size_multiple": 1,
        "bucket_size": (folder / "source.txt").read_text().count("\n"),
        "num_workers": 0,
        "compute_dtype": job["precision"],
        "optim": "adamw",
        "learning_rate": job["lr"],
        "max_grad_norm": 1.0,
        "label_smoothing": job["label_smoothing"],
        "dropout": [sizes["dropout"]],
        "attention_dropout": [0.0],
        "log_attention_entropy": False,
        "self_attn_backend": "pytorch",
        "gpu_ranks": [0] if job["device"] == "cuda" else [],
    }
    data = {"corpus": {"path_src": str(folder / "source.txt"), "path_tgt": str(folder / "bare.txt")}}
    vocabulary = {
        "src_vocab": str(folder / "vocabulary.txt"),
        "share_vocab": True,
        "src_vocab_size": sizes["vocab_size"],
    }
    train(
        TrainConfig(data=data, model=model, training=training, seed=1, **vocabulary),
        0 if job["device"] == "cuda" else -1,
    )
    gpu_bytes = torch.cuda.max_memory_allocated() if job["device"] == "cuda" else 0
    print(json.dumps({"updates": rows, "gpu_bytes": gpu_bytes}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
