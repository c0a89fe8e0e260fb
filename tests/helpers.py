import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tfssd.inference.postprocessing import NMS_IOU_THRESHOLD
from tfssd.structures import boxes
from tfssd.structures.dataset import Sample
from tfssd.structures.detections import Detections

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
UTM = "EPSG:32617"


def run_python(*arguments, status=0, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert result.returncode == status, result.stderr[-3000:]
    return result


def run_cli(*arguments, **options):
    return run_python("-m", "tfssd", *arguments, **options)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=(80, 60), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(str(path).encode())).integers(0, 255, (*size[::-1], 3))
    Image.fromarray(noise.astype(np.uint8)).convert(mode).save(path, **options)
    return path


def write_raster(path, bands, transform=(0.5, 0, 400_000, 0, -0.5, 3_285_000), crs=UTM, **options):
    import rasterio

    count, height, width = bands.shape
    affine = rasterio.Affine(*transform)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, affine, bands.dtype, **options
    ) as file:
        file.write(bands)
    return path


def build_voc_object(name="ship", box=(10, 20, 30, 40), extra=""):
    edges = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    bndbox = "".join(f"<{tag}>{value}</{tag}>" for tag, value in edges)
    return f"<object>{extra}<name>{name}</name><bndbox>{bndbox}</bndbox></object>"


def build_voc_xml(*content):
    return "<annotation>\n" + "\n".join(content) + "\n</annotation>\n"


def make_sample(xyxy, labels=None, difficult=None, size=(500, 500), name="a.jpg"):
    xyxy = np.array(xyxy, float).reshape(-1, 4)
    return Sample(
        id=name,
        path=Path(name),
        width=size[0],
        height=size[1],
        boxes=xyxy,
        labels=np.zeros(len(xyxy), int) if labels is None else np.array(labels, int),
        crowd=np.zeros(len(xyxy), bool),
        difficult=np.zeros(len(xyxy), bool) if difficult is None else np.array(difficult),
    )


def make_detections(xyxy, scores, labels=None, classes=("a",)):
    labels = np.zeros(len(scores), int) if labels is None else np.array(labels, int)
    return Detections(
        np.array(xyxy, float).reshape(-1, 4), np.array(scores, float), labels, classes
    )


def assert_same_detections(actual, expected, threshold, pixels=1.0, score=0.01, ties=0):
    """Either side may lack only those detections that lie within `score` of the threshold.

    For up to `ties` objects, NMS may have kept another box of nearly the same score.
    """
    assert len(expected)
    for detections, others in ((actual, expected), (expected, actual)):
        errors = []
        for index in np.flatnonzero(detections.scores > threshold + score):
            candidates = others[others.labels == detections.labels[index]]
            ious = boxes.compute_iou(candidates.boxes, detections.boxes[index])
            match = ious.argmax()
            assert ious[match] > NMS_IOU_THRESHOLD
            np.testing.assert_allclose(
                candidates.scores[match], detections.scores[index], atol=score
            )
            errors.append(np.abs(candidates.boxes[match] - detections.boxes[index]).max())
        assert sum(error > pixels for error in errors) <= min(ties, len(errors) // 2), errors


def compute_relative_error(values, expected):
    values, expected = (
        np.concatenate([np.ravel(a) for a in group]) for group in (values, expected)
    )
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)
