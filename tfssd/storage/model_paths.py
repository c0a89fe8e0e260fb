"""Resolution of a model argument to a file and its format."""

from pathlib import Path

from tfssd.errors import UserError

PRETRAINED_MODEL_PATH = Path(__file__).parents[1] / "assets" / "vhr10.keras"
PRETRAINED_MODEL_NAME = "vhr10"
FORMATS_BY_MEMBER = {
    "best.keras": "keras",
    "model.xml": "openvino",
    "model.onnx": "onnx",
    "model.tflite": "litert",
    "saved_model.pb": "savedmodel",
}
FORMATS_BY_SUFFIX = {".keras": "keras", ".onnx": "onnx", ".tflite": "litert", ".xml": "openvino"}


def is_pretrained_model(model: object) -> bool:
    if model is None:
        return True
    return str(model) == PRETRAINED_MODEL_NAME and not _holds_model(Path(PRETRAINED_MODEL_NAME))


def locate_model(model: str | Path | None) -> tuple[str, Path]:
    """Return the format and path of a run, a `.keras` file, an export or the shipped model."""
    if model is None or is_pretrained_model(model):
        return "keras", PRETRAINED_MODEL_PATH
    path = Path(model)
    if not path.exists():
        raise UserError(f"{path} does not exist: give a run directory, a .keras file or an export")
    for member, model_format in FORMATS_BY_MEMBER.items():
        if (path / member).exists():
            return model_format, path if model_format == "savedmodel" else path / member
    if (path / "settings.json").exists():
        raise UserError(f"{path} has no model yet: continue its training with --resume")
    if path.is_dir() or path.suffix.lower() not in FORMATS_BY_SUFFIX:
        raise UserError(f"{path} is not a run directory, a .keras file or an export")
    return FORMATS_BY_SUFFIX[path.suffix.lower()], path


def find_keras_file(model: str | Path | None) -> Path:
    model_format, path = locate_model(model)
    if model_format != "keras":
        raise UserError(f"{path} is an export: give its run directory or .keras file instead")
    return path


def get_runtime_copy_path(keras_path: Path) -> Path:
    """Return the path of the ONNX file that runs in place of a `.keras` file."""
    return keras_path.with_suffix(".runtime.onnx")


def _holds_model(directory: Path) -> bool:
    # The docs download the dataset into a directory with the shipped model's name.
    return any((directory / member).exists() for member in (*FORMATS_BY_MEMBER, "settings.json"))
