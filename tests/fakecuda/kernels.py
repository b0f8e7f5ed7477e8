"""CUDA kernels that check their arguments as real ones do, are counted, and run the CPU's."""

import functools
from typing import NamedTuple

import torch

from tests.fakecuda.device import CPU_KEY, gpu, on_device, on_host

_VIEWS = {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "set_", "is_set_to"}
_NO_LAUNCH = {"empty", "empty_strided", "resize_", "_local_scalar_dense"}
_WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_consecutive", "bincount"}
_INDEXING = {"index", "_index_put_impl_"}
_ALWAYS_COMPUTED = 4096  # floating-point values: enough for losses, norms and the scores of beams


def cuda_kernel(op):
    name, parameters = op._schema.name.removeprefix("aten::"), op._schema.arguments
    if name in _VIEWS:
        return lambda *args, **kwargs: op._op_dk(CPU_KEY, *args, **kwargs)
    written = [(i, p.name) for i, p in enumerate(parameters) if p.alias_info and p.alias_info.is_write]
    tensor_places = [i for i, p in enumerate(parameters) if str(p.type) == "Tensor"]

    def kernel(*args, **kwargs):
        operands = _flattened([*args[:1], *args[2:]] if name in _INDEXING else [*args, *kwargs.values()])
        if name != "copy_" and any(map(_belongs_to_the_cpu, operands)):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got cuda:0 and cpu")
        _count(name, args, operands)
        with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
            host_args, host_kwargs = _mapped(on_host, args), {key: _mapped(on_host, x) for key, x in kwargs.items()}
            # A Python number in a tensor's place is taken only by another overload.
            has_numbers = any(isinstance(args[i], int | float) for i in tensor_places if i < len(args))
            function = op.overloadpacket if has_numbers else op
            if not gpu.computes and name not in _WAITS and any(map(_is_large, operands)):
                result = None if written else _allocated(function, host_args, host_kwargs)
            elif name in ("_softmax", "_log_softmax") and args[2]:  # half_to_float is CUDA's alone
                result = function(host_args[0].float(), args[1], False)
            else:
                result = function(*host_args, **host_kwargs)
            if not written:
                return _mapped(on_device, result)
            outs = [(args[i], host_args[i]) if i < len(args) else (kwargs[n], host_kwargs[n]) for i, n in written]
            for out, twin in outs:
                if isinstance(out, torch.Tensor) and out.is_cuda and out.shape != twin.shape:  # it was resized
                    on_device(twin, into=out)
        returned = tuple(out for out, _ in outs[: len(op._schema.returns)])
        return returned[0] if len(returned) == 1 else returned or None

    return kernel


def _mapped(function, x):
    """Operators take and give only lists and tuples. torch's tree_map would cost more than a small kernel."""
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)([_mapped(function, item) for item in x])
    return function(x)


def _flattened(arguments):
    return [item for x in arguments for item in (x if isinstance(x, list | tuple) else [x])]


def _belongs_to_the_cpu(x):
    return isinstance(x, torch.Generator) or (isinstance(x, torch.Tensor) and x.is_cpu and x.ndim > 0)


def _count(name, args, operands):
    if name == "copy_" and args[0].device != args[1].device:
        # For a copy to the host torch takes pinned memory itself. CUDA stages up to 64 kB from any other memory.
        can_be_queued = args[0].is_cpu or hasattr(args[1].untyped_storage(), "pinned") or args[1].nbytes <= 2**16
        if not (any(args[2:]) and can_be_queued):
            gpu.wait(f"copy to {args[0].device.type}")
    if name in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        is_masked_fill = name != "index" and args[2].is_cpu and len(indices) == 1
        if any(index.dtype == torch.bool or index.is_cpu for index in indices) and not is_masked_fill:
            gpu.wait("index by mask")
    if name in _WAITS:
        gpu.wait(name)
    if name not in _NO_LAUNCH:
        gpu.launches[name] += 1
    if name.startswith("_foreach") and not _takes_the_fast_path(name, args, operands):
        gpu.launches[f"{name}, one by one"] += len(args[0]) - 1


def _takes_the_fast_path(name, args, operands):
    """Lists must have one dtype, but for a copy, which converts from one dtype to another."""
    if name == "_foreach_copy_":
        same_strides = all(a.stride() == b.stride() for a, b in zip(*args[:2], strict=True))
        return same_strides and all(len({x.dtype for x in tensors}) == 1 for tensors in args[:2])
    return len({x.dtype for x in operands if getattr(x, "ndim", 0)}) <= 1


def _is_large(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel() > _ALWAYS_COMPUTED


class _Layout(NamedTuple):
    shape: tuple
    stride: tuple
    dtype: torch.dtype


def _allocated(function, args, kwargs):
    """The result's memory. Large floating-point tensors stay untouched, and so cost the host nothing."""

    def described(x):
        if isinstance(x, list | tuple):
            return tuple(map(described, x))
        return _Layout(x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else x

    def real(x):
        if not isinstance(x, torch.Tensor):
            return x
        tensor = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)
        return tensor if _is_large(x) or x.dtype == torch.bool else tensor.zero_()

    return _mapped(real, _meta_result(function, described(args), described([*kwargs.items()])))


@functools.cache  # many of torch's meta kernels are in Python, and slow
def _meta_result(function, args, kwargs):
    def meta(x):
        if isinstance(x, _Layout):
            return torch.empty_strided(x.shape, x.stride, dtype=x.dtype, device="meta")
        return list(map(meta, x)) if isinstance(x, tuple) else x

    return function(*meta(args), **dict(meta(kwargs)))


def collective(op):
    """NCCL is played by gloo, on the same memory."""

    def kernel(*args, **kwargs):
        gpu.launches[op._schema.name] += 1
        result = op(*_mapped(on_host, args), **kwargs)
        work = result[-1] if isinstance(result, tuple) else result
        torch.distributed.Work.unbox(work).wait()
        return (args[0], work) if isinstance(result, tuple) else work

    return kernel


def rms_norm_backward(grad, x, shape, inverse_rms, weight, wanted):
    """Of [tokens, width]. The CPU has no kernel of its own."""
    normed, scaled = x * inverse_rms, grad * weight
    grad_x = inverse_rms * (scaled - normed * (scaled * normed).mean(1, keepdim=True))
    return grad_x.to(x.dtype), (grad * normed).sum(0).to(weight.dtype)


def pin_memory(tensor):
    pinned = tensor.clone()
    pinned.untyped_storage().pinned = True
    return pinned
