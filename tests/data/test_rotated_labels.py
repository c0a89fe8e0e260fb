import json

import numpy as np
import pytest
from PIL import Image

from tests.helpers import build_voc_xml, write_file, write_image
from tests.rotated_helpers import draw_polygons, make_rectangle
from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.data.convert import convert_dataset
from tfssd.data.examples import TrainingExamples
from tfssd.data.loader import load_dataset
from tfssd.structures.polygons import compute_geometry_iou

CORNERS = make_rectangle(100, 50, 60, 20, 30)
# Two cut corners leave the minimum-area rectangle unchanged.
OUTLINE = [
    *(0.9 * CORNERS[0] + 0.1 * CORNERS[[3, 1]]).tolist(),
    *CORNERS[1:].tolist(),
]
DOTA_LINE = " ".join(map(str, CORNERS.ravel())) + " ship 0\n"
ROLABELIMG_BOX = (
    f"<robndbox><cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>{np.pi / 6}</angle></robndbox>"
)
DIOR_BOX = "".join(
    f"<x_{name}>{x}</x_{name}><y_{name}>{y}</y_{name}>"
    for name, (x, y) in zip(
        ("left_top", "right_top", "right_bottom", "left_bottom"), CORNERS, strict=True
    )
)
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 400, "height": 200}],  # since resized
    "categories": [{"id": 1, "name": "ship"}],
    "annotations": [
        {
            "image_id": 1,
            "category_id": 1,
            "bbox": [130, 50, 140, 100],
            "segmentation": [(2 * np.ravel(OUTLINE)).tolist()],
        }
    ],
}
LABELME = {
    "imagePath": "a.png",
    "shapes": [{"label": "ship", "points": OUTLINE, "shape_type": "polygon"}],
}
FILES = {
    "dota": {"a.txt": DOTA_LINE},
    "yolo": {
        "a.txt": "0 " + " ".join(map(str, (CORNERS / (200, 100)).ravel())),
        "classes.txt": "ship",
    },
    "rolabelimg": {"a.xml": build_voc_xml(f"<object><name>ship</name>{ROLABELIMG_BOX}</object>")},
    "dior": {
        "a.xml": build_voc_xml(f"<object><name>ship</name><robndbox>{DIOR_BOX}</robndbox></object>")
    },
    "coco": {"labels.json": json.dumps(COCO)},
    "labelme": {"a.json": json.dumps(LABELME)},
}


@pytest.mark.parametrize("name", FILES)
def test_reader_keeps_the_rotated_box(name, tmp_path):
    write_image(tmp_path / "a.png", (200, 100))
    for file_name, content in FILES[name].items():
        write_file(tmp_path / file_name, content)
    (sample,) = load_dataset(tmp_path).samples
    assert compute_geometry_iou(sample.polygons, CORNERS[None]) == pytest.approx(1, abs=1e-3)
    assert sample.has_rotated_boxes


def test_round_trip_keeps_every_corner(tmp_path):
    """Neither quadrilateral is a rectangle, and the second overruns the image."""
    expected = [
        [(10, 12), (50.5, 10), (55, 40), (12, 31)],
        [(190, 80), (210, 90), (200, 99), (180, 95)],
    ]
    write_image(tmp_path / "source/a.png", (200, 100))
    lines = (" ".join(map(str, np.ravel(corners))) + " storage tank 0\n" for corners in expected)
    write_file(tmp_path / "source/a.txt", "".join(lines))
    dataset = load_dataset(tmp_path / "source")
    for format_name in ("yolo-obb", "dota"):
        convert_dataset(dataset, format_name, tmp_path / format_name)
        dataset = load_dataset(tmp_path / format_name)
        np.testing.assert_allclose(dataset.samples[0].polygons, expected, atol=1e-4)
    assert (
        (tmp_path / "dota/labelTxt/a.txt")
        .read_text()
        .startswith("10 12 50.5 10 55 40 12 31 storage-tank 0\n")
    )


def test_augmented_polygons_cover_their_objects(tmp_path):
    Image.fromarray(draw_polygons((200, 100), [CORNERS])).save(tmp_path / "a.png")
    write_file(tmp_path / "a.txt", DOTA_LINE)
    config = make_train_config("fast", rotated=True, rotation=1, balance=1, mosaic=0.5, crop=192)
    model_config = ModelConfig(classes=("ship",), rotated=True)
    examples = TrainingExamples(load_dataset(tmp_path).samples, config, model_config)
    images, targets = examples.make_batch(range(8))
    for image, boxes, labels in zip(images, targets["boxes"], targets["labels"], strict=True):
        is_inside = draw_polygons((192, 192), boxes[labels == 0].reshape(-1, 4, 2))[..., 0] > 150
        assert (is_inside != (image[..., 1] > 170)).sum() < 0.15 * is_inside.sum()
