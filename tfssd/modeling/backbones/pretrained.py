"""ImageNet weights from timm's safetensors files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tfssd.errors import UserError, format_error
from tfssd.utils.telemetry import disable_telemetry
from tfssd.utils.types import Array

FILE_NAME = "model.safetensors"
MAX_TIMEOUT_SECONDS = 86_400


@dataclass(frozen=True)
class PretrainedWeights:
    repository: str
    revision: str
    key_map: Mapping[str, Sequence[str]]  # tensor names by layer name, in the layer's weight order
    convert: Callable[[dict[str, Array]], dict[str, Array]] = dict

    def read_tensors(self, source: str = "imagenet") -> dict[str, Array]:
        """Return the tensors in `key_map`. `source` is "imagenet" or the path of a local copy."""
        path = self._download() if source == "imagenet" else Path(source)
        try:
            tensors = self.convert(load_file(path))
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is not a safetensors file: {format_error(error)}") from error
        keys = [key for layer_keys in self.key_map.values() for key in layer_keys]
        if missing := [key for key in keys if key not in tensors]:
            raise UserError(f"{path} has no {missing[0]}: use {FILE_NAME} from {self.repository}")
        return {key: np.ascontiguousarray(tensors[key]) for key in keys}

    def load_into(self, model: keras.Model, source: str) -> None:
        tensors = self.read_tensors(source)
        for layer_name, keys in self.key_map.items():
            try:
                model.get_layer(layer_name).set_weights([_to_keras(tensors[key]) for key in keys])
            except ValueError as error:
                message = f"weights={source!r} does not fit {layer_name}: {format_error(error)}"
                raise UserError(message) from error

    def _download(self) -> Path:
        disable_telemetry()
        from huggingface_hub import constants, hf_hub_download

        # The hub's HTTP client raises OverflowError for a timeout of more than 24 days.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
        try:
            return Path(hf_hub_download(self.repository, FILE_NAME, revision=self.revision))
        except Exception as error:  # the hub client also raises its HTTP library's errors
            raise UserError(
                f"ImageNet weights could not be fetched ({type(error).__name__}): download "
                f"{FILE_NAME} from huggingface.co/{self.repository} and pass it with --weights"
            ) from error


def build_conv_norm_key_map(modules: Mapping[str, tuple[str, str]]) -> dict[str, list[str]]:
    """Return a `key_map` from the PyTorch convolution and batch norm of each `apply_conv_norm`."""
    key_map = {}
    for layer, (conv, norm) in modules.items():
        key_map[layer] = [f"{conv}.weight"]
        suffixes = ("weight", "bias", "running_mean", "running_var")
        key_map[f"{layer}_norm"] = [f"{norm}.{suffix}" for suffix in suffixes]
    return key_map


def _to_keras(tensor: Array) -> Array:
    tensor = tensor.astype(np.float32)
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor  # OIHW to HWIO
