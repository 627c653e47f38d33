"""Fake CUDA tensors, which have a shape and a device but no data. They detect device mismatches without a GPU."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

CUDA = torch.device("cuda", 0)


def make_fake_mode():
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())  # a boolean index gives a symbolic size


def move_to_fake_cuda(model, fake_mode):
    """Replace, in place, every parameter, buffer and tensor attribute of `model` with a fake tensor on `CUDA`."""
    with fake_mode:
        for module in model.modules():
            for attributes in (module._parameters, module._buffers, vars(module)):
                for name, tensor in attributes.items():
                    if isinstance(tensor, torch.Tensor):
                        attributes[name] = torch.empty(tensor.shape, dtype=tensor.dtype, device=CUDA)
