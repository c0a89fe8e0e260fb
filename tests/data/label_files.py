"""Writers of the same objects in every label format, for an 80×60 image."""

import json

import numpy as np

from tests.helpers import (
    UTM,
    build_voc_object,
    build_voc_xml,
    write_file,
    write_image,
    write_raster,
)
from tfssd.data.formats.nwpu import CLASSES
from tfssd.data.loader import load_dataset

SHIP = ("ship", (10, 20, 30, 40))
YOLO_SHIP = "0 .25 .5 .25 .3333333333"


def get_objects(dataset):
    return [
        (dataset.classes[label], tuple(box))
        for sample in dataset.samples
        for label, box in zip(sample.labels, sample.boxes.round(2).tolist(), strict=True)
    ]


def load_objects(data, **options):
    return get_objects(load_dataset(data, **options))


def get_diagnostic_kinds(dataset):
    return [diagnostic.kind for diagnostic in dataset.diagnostics]


def get_corners(box):
    x1, y1, x2, y2 = box
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def build_size(width, height):
    return f"<size><width>{width}</width><height>{height}</height></size>"


def write_voc_file(directory, objects, size=(80, 60), stem="a"):
    elements = (build_voc_object(name, box) for name, box in objects)
    return write_file(directory / f"{stem}.xml", build_voc_xml(build_size(*size), *elements))


def write_dior_file(directory, objects):
    elements = []
    for name, box in objects:
        corner_names = "left_top", "right_top", "right_bottom", "left_bottom"
        tags = "".join(
            f"<x_{corner}>{x}</x_{corner}><y_{corner}>{y}</y_{corner}>"
            for corner, (x, y) in zip(corner_names, get_corners(box), strict=True)
        )
        elements.append(f"<object><name>{name}</name><robndbox>{tags}</robndbox></object>")
    return write_file(directory / "a.xml", build_voc_xml(*elements))


def write_coco_file(directory, objects, size=(80, 60), extra_fields=()):
    annotations = [
        {"image_id": 1, "category_id": CLASSES.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for name, (x1, y1, x2, y2) in objects
    ]
    for annotation, fields in zip(annotations, extra_fields, strict=False):
        annotation.update(fields)
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(CLASSES)],
        "annotations": annotations,
    }
    return write_file(directory / "labels.json", json.dumps(content))


def write_yolo_file(directory, objects):
    write_file(directory / "data.yaml", f"path: .\ntrain: .\nnames: {list(CLASSES)}\n")
    lines = (
        f"{CLASSES.index(name)} {(x1 + x2) / 160} {(y1 + y2) / 120} "
        f"{(x2 - x1) / 80} {(y2 - y1) / 60}\n"
        for name, (x1, y1, x2, y2) in objects
    )
    return write_file(directory / "a.txt", "".join(lines))


def write_nwpu_file(directory, objects):
    lines = (
        f"({x1},{y1}),({x2},{y2}),{CLASSES.index(name) + 1}\n" for name, (x1, y1, x2, y2) in objects
    )
    return write_file(directory / "ground truth/a.txt", "".join(lines))


def write_dota_file(directory, objects):
    lines = (
        " ".join(f"{x} {y}" for x, y in get_corners(box)) + f" {name} 0\n" for name, box in objects
    )
    return write_file(directory / "labelTxt/a.txt", "imagesource:x\ngsd:null\n" + "".join(lines))


def write_labelme_shapes(directory, shapes, size=(80, 60)):
    content = {"shapes": shapes, "imagePath": "a.jpg", "imageWidth": size[0]}
    return write_file(directory / "a.json", json.dumps(content | {"imageHeight": size[1]}))


def write_labelme_file(directory, objects, size=(80, 60)):
    shapes = [
        {"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"}
        for name, box in objects
    ]
    return write_labelme_shapes(directory, shapes, size)


def write_csv_file(directory, objects, size=(80, 60)):
    rows = [("image_path", "xmin", "ymin", "xmax", "ymax", "label", "width", "height")]
    rows += [("a.jpg", *box, name, *size) for name, box in objects]
    return write_file(
        directory / "boxes.csv", "".join(",".join(map(str, row)) + "\n" for row in rows)
    )


def write_tile(path, left=0):
    """Write an 80×60 raster with 1 m pixels, `left` pixels east of the layers' origin."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((3, 60, 80), 100, np.uint8)
    return write_raster(path, pixels, (1, 0, 400_000 + left, 0, -1, 3_000_000))


def write_layer_features(path, features):
    """Write GeoJSON from (properties, box) pairs, in the pixels of the tile at `left=0`."""
    content = {"type": "FeatureCollection", "crs": {"type": "name", "properties": {"name": UTM}}}
    content["features"] = []
    for properties, box in features:
        ring = [(400_000 + x, 3_000_000 - y) for x, y in get_corners(box)]
        geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
        content["features"].append(
            {"type": "Feature", "properties": properties, "geometry": geometry}
        )
    return write_file(path, json.dumps(content))


def write_layer_file(directory, objects):
    features = [({"label": name}, box) for name, box in objects]
    return write_layer_features(directory / "a.geojson", features)


WRITERS = {
    "voc": write_voc_file,
    "dior": write_dior_file,
    "coco": write_coco_file,
    "yolo": write_yolo_file,
    "nwpu": write_nwpu_file,
    "dota": write_dota_file,
    "labelme": write_labelme_file,
    "csv": write_csv_file,
    "layer": write_layer_file,
}


def write_dataset(directory, format_name, objects=(SHIP,), **options):
    """Write one image and its label file, and return the label file."""
    if format_name == "layer":
        write_tile(directory / "a.tif")
    else:
        write_image(directory / "a.jpg")
    return WRITERS[format_name](directory, objects, **options)
