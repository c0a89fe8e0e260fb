import pyogrio.raw
import pytest

from tests.data.label_files import (
    SHIP,
    get_objects,
    load_objects,
    write_layer_features,
    write_tile,
)
from tests.helpers import write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


def test_untouched_rasters_are_left_out(tmp_path):
    for index in range(3):
        write_tile(tmp_path / f"{index}.tif", 80 * index)
    write_image(tmp_path / "preview.jpg")
    write_layer_features(tmp_path / "ships.geojson", [({"label": "ship"}, (60, 20, 80, 40))])
    assert [sample.id for sample in load_dataset(tmp_path).samples] == ["0.tif"]


def test_image_path_field_selects_among_overlapping_rasters(tmp_path):
    rasters = [write_tile(tmp_path / f"{year}/a.tif") for year in (2020, 2021, 2022)]
    features = [
        ({"label": "ship", "image_path": "2020/a.tif"}, SHIP[1]),
        ({"label": "car", "image_path": "2021\\a.tif"}, (1, 2, 3, 4)),
    ]
    layer = write_layer_features(tmp_path / "a.geojson", features)
    dataset = load_dataset(tmp_path)
    assert [sample.id for sample in dataset.samples] == ["2020/a.tif", "2021/a.tif"]
    assert get_objects(dataset) == [SHIP, ("car", (1, 2, 3, 4))]
    assert load_objects(rasters[0], labels=layer) == [SHIP]


def test_non_utf8_text_is_rejected(tmp_path):
    write_tile(tmp_path / "a.tif")
    path = write_layer_features(tmp_path / "a.geojson", [({"label": "ship"}, SHIP[1])])
    path.write_bytes(path.read_bytes().replace(b"ship", b"ch\xeane"))
    with pytest.raises(UserError, match="UTF-8"):
        load_dataset(tmp_path)


def test_class_field_and_layer_options(tmp_path):
    write_tile(tmp_path / "data/a.tif")
    for name, box in (("ships", SHIP[1]), ("zones", (0, 0, 80, 60))):
        path = write_layer_features(
            tmp_path / "source.geojson", [({"name": "x", "Kind": name[:-1]}, box)]
        )
        metadata, _, geometries, columns = pyogrio.raw.read(path)
        pyogrio.raw.write(
            tmp_path / "data/a.gpkg",
            geometries,
            columns,
            metadata["fields"],
            layer=name,
            crs=metadata["crs"],
            geometry_type="Polygon",
        )
    assert load_objects(tmp_path / "data", layer="ships", class_field="KIND") == [SHIP]
    with pytest.raises(UserError, match=r"no field 'type'.*kind"):
        load_dataset(tmp_path / "data", layer="ships", class_field="type")
    with pytest.raises(UserError, match="2 layers"):
        load_dataset(tmp_path / "data")
