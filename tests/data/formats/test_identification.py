import json

import pytest

from tests.data.label_files import (
    SHIP,
    get_objects,
    load_objects,
    write_dataset,
)
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError

LABEL_STUDIO = [{"annotations": [{"result": [{"from_name": "label", "to_name": "image"}]}]}]
CREATE_ML = [{"image": "a.jpg", "annotations": [{"label": "ship", "coordinates": {"x": 1}}]}]
XVIEW = {"features": [{"properties": {"bounds_imcoords": "1,2,3,4"}, "geometry": None}]}
KITTI = "Car 0.00 0 -1.5 10 20 30 40 1.5 1.6 3.7 -1.0 1.6 9.5 -1.6"


@pytest.mark.parametrize(
    ("path", "content", "description"),
    [
        ("annotations/a.txt", "10,20,20,20,1,4,0,0", "VisDrone"),
        ("label_2/a.txt", KITTI, "KITTI"),
        ("labels/a.txt", "0 10 20 30 40", "pixels"),
        ("a.txt", "(10,20),(30,40),2", "NWPU text"),
        ("_annotations.txt", "a.jpg 10,20,30,40,0", "list of boxes"),
        ("annotations.xml", "<annotations><image><box/></image></annotations>", "CVAT"),
        ("a.xml", "<HRSC_Image><HRSC_Object/></HRSC_Image>", "HRSC"),
        ("a.xml", "<annotation><objects><possibleresult/></objects></annotation>", "FAIR1M"),
        ("export.json", json.dumps(LABEL_STUDIO), "Label Studio"),
        ("export.json", json.dumps(CREATE_ML), "CreateML"),
        ("via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}', "VIA"),
        ("via.csv", "filename,region_shape_attributes\n", "VIA"),
        ("xView_train.geojson", json.dumps(XVIEW), "xView"),
        ("a.json", '{"boxes": [[1, 2, 3, 4]]}', "unknown schema"),
        ("train.tfrecord-00000-of-00002", b"\0", "TFRecord"),
        ("ships.kml", "<kml/>", "KML"),
        ("boxes.xlsx", b"PK", "spreadsheet"),
    ],
)
def test_unsupported_format_is_named(tmp_path, path, content, description):
    write_image(tmp_path / "images/a.jpg")
    write_file(tmp_path / "annotations/empty.txt", "")
    file = write_file(tmp_path / path, content)
    for labels in (None, file):
        with pytest.raises(UserError, match=f"{file.name}.* is .*{description}"):
            load_dataset(tmp_path, labels=labels)


@pytest.mark.parametrize("format_name", ["voc", "layer", "coco", "yolo"])
def test_metadata_files_are_skipped(tmp_path, format_name):
    write_dataset(tmp_path, format_name)
    for name, content in {
        "a.tif.xml": "<metadata><Esri><object/></Esri></metadata>",
        "roads.shp.xml": "",
        "iso.xml": '<g:MD_Metadata xmlns:g="urn:g"/>',
        "sensor.xml": "<product><orbit/></product>",
        "stac.json": '{"id": "a"}',
        "readme.txt": "Collected in 2020",
        "detections.csv": "image,xmin,ymin,xmax,ymax,label,score\na.jpg,1,2,3,4,car,0.5",
    }.items():
        write_file(tmp_path / name, content)
    dataset = load_dataset(tmp_path)
    assert (get_objects(dataset), dataset.diagnostics) == ([SHIP], ())


def test_unsupported_labels_never_become_background(tmp_path):
    write_dataset(tmp_path, "yolo")
    write_file(tmp_path / "original/a.txt", KITTI)
    assert load_objects(tmp_path) == [SHIP]
    write_image(tmp_path / "b.jpg")
    write_file(tmp_path / "original/b.txt", KITTI)
    with pytest.raises(UserError, match=r"b\.txt.*KITTI"):
        load_dataset(tmp_path)
