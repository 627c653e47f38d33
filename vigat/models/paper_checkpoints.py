"""Loading of the checkpoints that the paper's authors released, without executing pickled code."""

import re
from os import PathLike

import numpy as np
import torch
from torch import Tensor, nn

from vigat.errors import VigatError
from vigat.method.gates import PaperGates
from vigat.method.head import Head

# Regular expressions and replacements, applied in order, that convert the authors' state_dict keys to this project's.
KEY_REPLACEMENTS = {
    r"^module\.": "",
    r"^exiting_gates\.": "gates.",
    r"\bwq\.": "query.",
    r"\bwk\.": "key.",
    r"\bgcn\.(\d)\.weight": r"layers.\1.linear.weight",
    r"\bgcn\.": "layers.",
    r"\bcls\.fc1\.": "output.0.",
    r"\bcls\.fc2\.": "output.3.",
    r"\bconv1\.": "rows.0.",
    r"\bbn1\.": "rows.1.",
    r"\bconv2\.": "rows.3.",
    r"\bbn2\.": "rows.4.",
}


def _read_state_dict(path: str | PathLike[str]) -> dict[str, Tensor]:
    """Return the weights in the checkpoint at `path`, converted to this project's keys and shapes."""
    # A loss saved with the weights may be a NumPy scalar, pickled under the module name of NumPy 1 or NumPy 2.
    scalar_constructor = np.float64(0).__reduce__()[0]
    allowed_globals = [
        scalar_constructor,
        (scalar_constructor, "numpy.core.multiarray.scalar"),
        np.dtype,
        np.dtypes.Float32DType,
        np.dtypes.Float64DType,
    ]
    try:
        with torch.serialization.safe_globals(allowed_globals):  # type: ignore[arg-type]
            state_dict = dict(torch.load(path, map_location="cpu", weights_only=True)["model_state_dict"])
    except Exception as error:  # a file in another format can raise any exception
        raise VigatError(
            f"{path} is not a PyTorch checkpoint with tensors under the key 'model_state_dict'. Files that would run "
            "code when loaded are rejected. Download it again, or save only its state_dict under that key."
        ) from error
    converted = {}
    for key, tensor in state_dict.items():
        for pattern, replacement in KEY_REPLACEMENTS.items():
            key = re.sub(pattern, replacement, key)
        if key.endswith("linear.weight"):  # the authors' graph layers store in×out
            tensor = tensor.T
        elif tensor.ndim == 4:  # their gates use 1×1 convolutions in place of linear layers
            tensor = tensor.flatten(1)
        converted[key] = tensor
    return converted


def _load_weights(module: nn.Module, state_dict: dict[str, Tensor], path: str | PathLike[str]) -> None:
    try:
        module.load_state_dict(state_dict)
    except RuntimeError as error:
        raise VigatError(f"The layers in {path} do not match the released architecture: {str(error)[:300]}") from error
    module.eval()


def load_head(path: str | PathLike[str]) -> Head:
    state_dict = _read_state_dict(path)
    if "output.3.weight" not in state_dict:
        raise VigatError(f"{path} contains no head weights. If it is the gates' checkpoint, pass it with --gates.")
    class_count, width = state_dict["output.3.weight"].shape
    head = Head(width, class_count)
    _load_weights(head, state_dict, path)
    return head


def load_gates(path: str | PathLike[str]) -> PaperGates:
    state_dict = _read_state_dict(path)
    first_layer_weights = [tensor for key, tensor in state_dict.items() if key.endswith("rows.0.weight")]
    if not first_layer_weights:
        raise VigatError(f"{path} contains no gate weights. If it is the head's checkpoint, pass it with --head.")
    gates = PaperGates(first_layer_weights[0].shape[1], len(first_layer_weights))
    _load_weights(gates, {**state_dict, "thresholds": gates.thresholds}, path)
    return gates
