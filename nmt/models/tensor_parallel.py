"""Inference with a model that no process can hold: each has some rows of every matrix, and computes those outputs.

The processes exchange activations, which are far smaller than the weights that FSDP would gather for each decoding
step. They must all make the same calls on the same inputs, and all get the same results.
"""

import math
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from nmt.models.config import TransformerConfig
from nmt.models.transformer import Transformer
from nmt.runtime.distributed import Cluster


class _SplitLinear(nn.Module):
    """Column-parallel, as in Megatron-LM. Of 7 outputs, 3 processes compute 3, 3, and 1 with 2 of padding."""

    def __init__(self, outputs: int, cluster: Cluster) -> None:
        super().__init__()
        self._outputs, self._each, self._cluster = outputs, math.ceil(outputs / cluster.size), cluster
        self._tensors: dict[str, Tensor] = {}

    def keep_own_rows(self, name: str, tensor: Tensor) -> None:
        """Of the whole `weight` or `bias`."""
        rows = tensor[self._cluster.rank * self._each :][: self._each]
        self._tensors[name] = torch.zeros(self._each, *tensor.shape[1:], device=self._cluster.device)
        self._tensors[name][: len(rows)] = rows

    def forward(self, x: Tensor) -> Tensor:
        """[tokens, inputs] -> [tokens, outputs]."""
        own = functional.linear(x, **self._tensors)
        with torch.inference_mode(False):  # gloo fills it from a thread that need not be in that mode
            parts = torch.empty(self._cluster.size, *own.shape, dtype=own.dtype, device=own.device)
        dist.all_gather(list(parts.unbind()), own)
        return torch.cat([part[:, : max(self._outputs - n * self._each, 0)] for n, part in enumerate(parts)], dim=1)


class SplitTransformer(Transformer):
    """It can only decode and score. The embeddings stay whole, as they are in each pass of training."""

    @torch.no_grad()
    def __init__(self, config: TransformerConfig, tensors: Iterable[tuple[str, Tensor]], cluster: Cluster) -> None:
        """`tensors` are the items of a whole state_dict, which need not exist at once."""
        with torch.device("meta"):
            super().__init__(config)
        self._cluster, small = cluster, {}
        linears = {
            name: _SplitLinear(module.out_features, cluster)
            for name, module in self.named_modules()
            if isinstance(module, nn.Linear)
        }
        for name, linear in linears.items():
            self.set_submodule(name, linear)
        for name, tensor in tensors:
            owner, _, kind = name.rpartition(".")
            if owner in linears:
                linears[owner].keep_own_rows(kind, tensor)
            else:
                small[name] = tensor.to(cluster.device)
        self.load_state_dict(small, assign=True)
        self.output = output = _SplitLinear(config.vocab_size, cluster)
        output.keep_own_rows("weight", self.output_matrix)
        if self.output_bias is not None:
            output.keep_own_rows("bias", self.output_bias)
        self.requires_grad_(False).eval()

    def free_memory(self) -> int:
        """The least that any process has, so that all make the same batches."""
        return min(self._cluster.gather(super().free_memory()))
