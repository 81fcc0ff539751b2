"""A GPU's rules on the CPU: tensors are marked as being on it, and may not meet the host's or become arrays."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
MAY_MIX = {"copy_", "expand_as", "view_as", "reshape_as"}


def on_gpu(value):
    return isinstance(value, Tensor) and getattr(value, "pretends", False)


def marked(result):
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            each.pretends = True
    return result


class PretendGpu(TorchFunctionMode):
    def __init__(self, model):
        super().__init__()
        marked([*model.parameters(), *model.buffers()])

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        if name in ("to", "cpu"):
            return self.moved(args[0], ["cpu"] if name == "cpu" else [*args[1:], *kwargs.values()])
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if there := any(map(on_gpu, tensors)):
            if name in ("device", "is_cpu", "is_cuda"):
                return {"device": GPU, "is_cpu": False, "is_cuda": True}[name]
            assert name not in ("numpy", "__array__"), "a GPU's tensor cannot become an array"
            if name in ("__getitem__", "__setitem__"):  # the host may index the GPU, and not the other way
                assert on_gpu(args[0]) or not any(map(on_gpu, tree_leaves(args[1]))), f"{name} mixes devices"
            elif name not in MAY_MIX:
                assert all(on_gpu(each) or not each.ndim for each in tensors), f"{name} mixes devices"
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
        result = function(*args, **kwargs)
        return marked(result) if there and (name not in MAY_MIX or on_gpu(args[0])) else result

    def moved(self, tensor, targets):
        there, dtype = on_gpu(tensor), tensor.dtype
        for target in targets:
            if isinstance(target, Tensor):
                there, dtype = on_gpu(target), target.dtype
            elif isinstance(target, str | torch.device):
                there = torch.device(target).type == "cuda"
            elif isinstance(target, torch.dtype):
                dtype = target
        result = tensor.to(dtype, copy=there != on_gpu(tensor))
        return marked(result) if there else result
