"""Fine-tuning on a mosaic with one quarter labelled, against fine-tuning on that quarter clipped.

Both runs start from the shipped model, and are scored on the other three quarters.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import rasterio

import tfssd
from benchmarks.mosaic import write_mosaic
from tfssd.data.splits import samples_in, with_splits
from tfssd.process import configure_process
from tfssd.structures import boxes
from tfssd.structures.dataset import Dataset


def write_layer(path: Path, raster: Path, polygons: np.ndarray, labels: list[str]) -> Path:
    """Write [N, corners, 2] polygons, given in the pixels of `raster`, as GeoJSON."""
    with rasterio.open(raster) as file:
        transform, crs = file.transform, file.crs.to_string()
    features = [
        {
            "type": "Feature",
            "properties": {"label": label},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[transform * xy for xy in (*ring, ring[0])]],
            },
        }
        for ring, label in zip(polygons.tolist(), labels, strict=True)
    ]
    crs_member = {"type": "name", "properties": {"name": crs}}
    path.write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs_member, "features": features})
    )
    return path


def write_labelled_quarter(mosaic: Dataset, directory: Path, raster_size: int) -> Path:
    """Write the top left `raster_size` pixels of the mosaic, with its first quarter's labels."""
    (sample,) = mosaic.samples
    directory.mkdir()
    with rasterio.open(sample.path) as source:
        profile = source.profile | {"width": raster_size, "height": raster_size}
        with rasterio.open(directory / "scene.tif", "w", **profile) as target:
            target.write(source.read(window=((0, raster_size), (0, raster_size))))
    quarter = (0, 0, sample.width // 2, sample.height // 2)
    labelled = sample.select_objects(boxes.is_centered_in(sample.boxes, quarter))
    polygons = boxes.get_box_corners(boxes.clip_boxes(labelled.boxes, quarter))
    names = [mosaic.classes[label] for label in labelled.labels]
    write_layer(directory / "scene.geojson", sample.path, polygons, names)
    return directory


def compare_fine_tuning(
    data: Path, directory: Path, size: int, seed: int, steps: int | None, split: str
) -> dict[str, float]:
    """Return mAP50 on the unlabelled ground, before fine-tuning and after each kind."""
    source = with_splits(tfssd.load_dataset(data))
    raster, half = directory / "mosaic" / "scene.tif", size // 2
    write_mosaic(samples_in(source, split), source.classes, raster, size, seed)
    mosaic = tfssd.load_dataset(raster)
    rest = np.array([[(half, 0), (size, 0), (size, size), (0, size), (0, half), (half, half)]])
    area = write_layer(directory / "rest.geojson", raster, rest, ["rest"])

    models: dict[str, Path | None] = {"shipped": None}
    for name, raster_size in (("quarter_labelled", size), ("clipped", half)):
        dataset = tfssd.load_dataset(write_labelled_quarter(mosaic, directory / name, raster_size))
        options = {"steps": steps} if steps else {}
        models[name] = tfssd.train(dataset, directory / f"{name}-run", init="vhr10", **options)
    classes = tfssd.Detector(models["clipped"]).classes
    return {
        name: tfssd.evaluate(mosaic, model, split="all", area=area, classes=classes)["map50"]
        for name, model in models.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="NWPU VHR-10")
    parser.add_argument("--steps", type=int, help="per run; by default, what `train` chooses")
    parser.add_argument("--size", type=int, default=8000, help="the mosaic's side, in pixels")
    parser.add_argument("--seed", type=int, default=0, help="of the mosaic's layout")
    parser.add_argument("--split", default="test", help="the images of the mosaic")
    arguments = parser.parse_args()
    configure_process()
    with tempfile.TemporaryDirectory() as scratch:
        scores = compare_fine_tuning(
            arguments.data,
            Path(scratch),
            arguments.size,
            arguments.seed,
            arguments.steps,
            arguments.split,
        )
    for name, map50 in scores.items():
        print(f"{name}: mAP50 {map50:.3f}")
