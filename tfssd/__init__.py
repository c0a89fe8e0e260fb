"""Object detection for aerial and satellite images."""

from importlib import import_module
from typing import TYPE_CHECKING

from tfssd.constants import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from tfssd.data.loader import load_dataset as load_dataset
    from tfssd.errors import UserError as UserError
    from tfssd.export.exporter import export_model as export_model
    from tfssd.inference.detector import Detector as Detector
    from tfssd.modeling.architectures import ARCHITECTURES as ARCHITECTURES
    from tfssd.modeling.architectures.base import Architecture as Architecture
    from tfssd.modeling.backbones import BACKBONES as BACKBONES
    from tfssd.modeling.backbones.base import Backbone as Backbone
    from tfssd.modeling.build import build_model as build_model
    from tfssd.modeling.detection_model import DetectionModel as DetectionModel
    from tfssd.modeling.layers import ATTENTION_LAYERS as ATTENTION_LAYERS
    from tfssd.storage.model_files import load_model as load_model
    from tfssd.structures.detections import Detections as Detections
    from tfssd.workflows.evaluate import evaluate as evaluate
    from tfssd.workflows.tf_dataset import build_tf_dataset as build_tf_dataset
    from tfssd.workflows.train import train as train

# Imported on first use, so that `import tfssd` does not import TensorFlow.
_MODULES = {
    "ARCHITECTURES": "modeling.architectures",
    "ATTENTION_LAYERS": "modeling.layers",
    "BACKBONES": "modeling.backbones",
    "Architecture": "modeling.architectures.base",
    "Backbone": "modeling.backbones.base",
    "DetectionModel": "modeling.detection_model",
    "Detections": "structures.detections",
    "Detector": "inference.detector",
    "UserError": "errors",
    "build_model": "modeling.build",
    "build_tf_dataset": "workflows.tf_dataset",
    "evaluate": "workflows.evaluate",
    "export_model": "export.exporter",
    "load_dataset": "data.loader",
    "load_model": "storage.model_files",
    "train": "workflows.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfssd' has no attribute {name!r}")
    return getattr(import_module(f"tfssd.{_MODULES[name]}"), name)
