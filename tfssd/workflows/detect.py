"""Detection from image files to output files."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfssd.errors import UserError
from tfssd.imaging.loader import is_image, open_image
from tfssd.imaging.paths import get_gdal_name, is_virtual_path
from tfssd.imaging.source import ImageSource
from tfssd.imaging.value_range import estimate_value_range
from tfssd.inference.detector import Detector
from tfssd.inference.writers import (
    MAP_SUFFIXES,
    ImageResult,
    check_results_output,
    check_voc_output,
    get_writer,
    require_georeference,
    write_voc_detections,
)
from tfssd.storage.model_paths import is_pretrained_model
from tfssd.structures.detections import Detections
from tfssd.utils.file_io import get_unique_stems, list_files
from tfssd.utils.logging import log, show_progress
from tfssd.utils.outputs import check_image_output, has_image_marker
from tfssd.visualization.drawing import draw_overview, save_image

MAX_SCALE_MESSAGES = 5

type ImagePath = Path | str  # a str for a GDAL virtual path


def detect_files(
    sources: Sequence[ImagePath],
    model: Any = None,
    *,
    out: Path | None = None,
    draw: Path | None = None,
    voc: Path | None = None,
    counts: Path | None = None,
    area_field: str | None = None,
    crops: Path | None = None,
    overwrite: bool = False,
    **detector_options: Any,
) -> tuple[list[ImageResult], list[UserError]]:
    """Detect objects in image files, and write the outputs.

    Args:
        sources: Image files, directories of them, or GDAL virtual paths.
        model: The model, as for `Detector`.
        out: A .json, .csv, .geojson, .gpkg or .shp file for all detections.
        draw: A directory for the images with their boxes drawn.
        voc: A directory for Pascal VOC files.
        counts: A .csv file for the count of each class, by polygon of `area` or else by image.
        area_field: The field of `area` that names its polygons.
        crops: A .jpg or .png file for a sheet of the least confident detections.
        overwrite: Whether to replace tfssd's earlier map layers and VOC files.
        **detector_options: The keyword arguments of `Detector`.

    Returns:
        The results, and an error for each image that could not be read or whose output failed.
    """
    paths = find_images(sources, draw, crops)
    stems = dict(zip(paths, get_unique_stems([Path(path) for path in paths]), strict=True))
    drawing_paths = {path: draw / f"{stems[path]}.jpg" for path in paths} if draw else {}
    voc_paths = {path: voc / f"{stems[path]}.xml" for path in paths} if voc else {}
    input_paths = [Path(path) for path in (*paths, detector_options.get("area")) if path]
    output_paths = [path for path in (out, counts, crops, *drawing_paths.values()) if path]
    _check_distinct_outputs(output_paths, input_paths)
    if out:
        check_results_output(out, overwrite=overwrite)
    if crops:
        check_image_output(crops, "crop sheet")
    for drawing_path in drawing_paths.values():
        check_image_output(drawing_path, "drawing")
    for voc_path in voc_paths.values():
        check_voc_output(voc_path, overwrite=overwrite)
    if area_field and not (counts and detector_options.get("area")):
        raise UserError("--area-field needs --area and --counts")
    map_path = out if out and out.suffix.lower() in MAP_SUFFIXES else None
    if map_path and len(paths) == 1:
        _require_georeference(open_image(paths[0]), map_path)  # before the model loads

    if detector_options.get("scale") is None and is_pretrained_model(model):
        detector_options["scale"] = "auto"  # users cannot know the resolution of its training data
    detector = Detector(model, **detector_options)
    if counts:
        from tfssd.inference.counts import ClassCounts, check_counts_output

        check_counts_output(counts)
        class_counts = ClassCounts(detector.area, area_field)
    results, scale_messages = [], set[str]()
    errors: dict[ImagePath, UserError] = {}
    with show_progress("detecting", enabled=len(paths) > 1) as update_progress:
        outcomes = _detect_images(detector, paths, map_path)
        for image_count, (path, source, detections) in enumerate(outcomes, 1):
            update_progress(image_count / len(paths))
            try:
                if isinstance(detections, UserError):
                    raise detections
                assert source
                results.append(ImageResult(path, detections, source.georeference))
                _log_scale(detector.explain_scale(source), scale_messages)
                if counts:
                    class_counts.add_image(source, detections)
                if draw:
                    outlines = detector.area.get_outlines(source) if detector.area else ()
                    drawing = draw_overview(source, detections, outlines=outlines)
                    save_image(drawing, drawing_paths[path])
                if voc:
                    size = source.width, source.height
                    write_voc_detections(results[-1], size, voc_paths[path])
            except (UserError, OSError) as error:
                log.error("%s", error)
                errors[path] = UserError(str(error))  # its traceback would retain the pixels
    if out and results:
        get_writer(out)(results, out)
    if counts and results:
        class_counts.write(counts, detector.classes, detector.reported_labels)
    if crops and results:
        from tfssd.visualization.sheets import save_crop_sheet

        save_crop_sheet([result.detections for result in results], crops)
    if errors and len(paths) > 1:
        log.error("%d of %d images failed", len(errors), len(paths))
    return results, [errors[path] for path in paths if path in errors]


def _detect_images(
    detector: Detector, paths: Sequence[ImagePath], map_path: Path | None
) -> Iterator[tuple[ImagePath, ImageSource | None, Detections | UserError]]:
    """Yield each image's detections or error. All the rasters share one stretch."""
    value_range = detector.model_config.value_range
    if len(paths) > 1:
        value_range = estimate_value_range(paths, detector.bands, value_range)
    pending_paths: deque[ImagePath] = deque()  # opened, because the detector reads ahead
    open_errors = {}

    def open_sources() -> Iterator[ImageSource]:
        for path in paths:
            try:
                source = open_image(path, detector.bands, value_range)
                if map_path:
                    _require_georeference(source, map_path)
            except UserError as error:
                open_errors[path] = UserError(str(error))
            else:
                pending_paths.append(path)
                yield source

    for source, outcome in detector.try_detect_all(open_sources()):
        yield pending_paths.popleft(), source, outcome
    for path, error in open_errors.items():
        yield path, None, error


def find_images(
    sources: Sequence[ImagePath],
    drawing_directory: Path | None = None,
    sheet_path: Path | None = None,
) -> list[ImagePath]:
    """Expand directories to their images, except this command's earlier image outputs."""
    drawing_root = drawing_directory.resolve() if drawing_directory else None

    def is_drawing(path: Path) -> bool:
        if sheet_path and path.name == sheet_path.name:
            return has_image_marker(path, "crop sheet")
        if drawing_root is None or drawing_root not in path.resolve().parents:
            return False
        return path.is_file() and has_image_marker(path, "drawing")

    paths: list[ImagePath] = []
    for source in sources:
        if is_virtual_path(source):
            paths.append(get_gdal_name(source))
        elif Path(source).is_dir():
            files = list_files(Path(source))
            image_paths = [path for path in files if is_image(path) and not is_drawing(path)]
            if not image_paths:
                raise UserError(f"{source} contains no images")
            paths += image_paths
        else:
            paths.append(Path(source))
    if not any(isinstance(path, str) or path.exists() for path in paths):
        raise UserError(f"{paths[0]} does not exist")
    return list(dict.fromkeys(paths))


def _check_distinct_outputs(output_paths: list[Path], input_paths: list[Path]) -> None:
    resolved_inputs, resolved_outputs = {path.resolve() for path in input_paths}, set()
    for path in output_paths:
        if path.resolve() in resolved_inputs:
            raise UserError(f"writing {path} would replace an input: choose another output path")
        if path.resolve() in resolved_outputs:
            raise UserError(f"{path} is given for two outputs: choose another path for one")
        resolved_outputs.add(path.resolve())


def _require_georeference(source: ImageSource, map_path: Path) -> None:
    require_georeference(source.georeference, source.name, map_path)


def _log_scale(message: str, logged_messages: set[str]) -> None:
    if message not in logged_messages and len(logged_messages) < MAX_SCALE_MESSAGES:
        logged_messages.add(message)
        log.info("%s", message)


def format_summary(results: Sequence[ImageResult], *, list_boxes: bool) -> str:
    lines = []
    for path, detections, _ in results:
        class_counts = Counter(name for name, _, _ in detections).most_common()
        summary = ", ".join(f"{count} {name}" for name, count in class_counts)
        lines.append(f"{path}: {summary or 'nothing found'}")
        if list_boxes:
            lines += (
                f"  {name} {score:.2f} {list(map(round, box))}" for name, score, box in detections
            )
    return "\n".join(lines)
