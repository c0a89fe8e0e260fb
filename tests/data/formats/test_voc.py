import numpy as np
import pytest
from PIL import Image

from tests.data.label_files import build_size, get_diagnostic_kinds
from tests.helpers import build_voc_object, build_voc_xml, write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError
from tfssd.imaging.loader import open_image

BOX = [10, 20, 30, 40]
CLEAN = build_voc_xml(build_voc_object("油罐 车"))
REORDERED = "<bndbox><ymax>40</ymax><xmax>30</xmax><ymin>20</ymin><xmin>10</xmin></bndbox>"
PART = build_voc_object("head", (1, 2, 3, 4)).replace("object", "part")


def load_xml(directory, xml, image="a.jpg", **options):
    write_file(directory / "a.xml", xml)
    write_image(directory / image, **options)
    return load_dataset(directory)


@pytest.mark.parametrize(
    "xml",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + '<?xml version="1.0"?>' + CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ('<?xml version="1.0" encoding="GBK"?>' + CLEAN).encode("gbk"),
        CLEAN.replace("object>", "Object>").replace("xmin", "XMin"),
        CLEAN.replace("<annotation>", '<annotation xmlns="urn:x"><!-- note -->'),
        build_voc_xml(build_voc_object("\n 油罐  车 ", ("10.0", " 20 ", "3e1", "40.00"))),
        build_voc_xml(f"<object>{REORDERED}<name>油罐 车</name></object>"),
        build_voc_xml(build_voc_object("油罐 车", extra=PART)),
        *(
            build_voc_xml(build_size(*s), build_voc_object("油罐 车"))
            for s in ((0, 0), ("", ""), (999, 7))
        ),
        build_voc_xml("<filename>old.png</filename>", build_voc_object("油罐 车")),
    ],
)
def test_equivalent_xml_gives_the_same_sample(tmp_path, xml):
    dataset = load_xml(tmp_path / "我的 数据", xml)
    (sample,) = dataset.samples
    assert (dataset.classes, sample.boxes.tolist(), sample.size) == (("油罐 车",), [BOX], (80, 60))


@pytest.mark.parametrize(
    ("image", "options"),
    [
        ("a.JPG", {}),
        ("a.jpg", {"format": "PNG"}),
        ("a.jpg", {"mode": "L"}),
        ("a.jpg", {"mode": "CMYK"}),
    ],
)
def test_image_suffixes_and_color_modes(tmp_path, image, options):
    (sample,) = load_xml(tmp_path, CLEAN, image, **options).samples
    expected = np.asarray(Image.open(sample.path).convert("RGB"))
    np.testing.assert_array_equal(open_image(sample.path).read_overview(100), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_keeps_boxes_on_their_pixels(tmp_path, orientation):
    stored, exif = np.zeros((60, 80, 3), np.uint8), Image.Exif()
    stored[25:40, 10:30], exif[0x0112] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif, quality=100)
    upright = open_image(tmp_path / "a.jpg").read_overview(100)
    rows, columns = np.nonzero(upright[..., 0] > 128)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    cases = [(build_size(*upright.shape[1::-1]), expected)]
    if orientation >= 5:  # the declared size shows that the tool ignored the tag
        cases.append((build_size(80, 60), (10, 25, 30, 40)))
    for declared, box in cases:
        write_file(tmp_path / "a.xml", build_voc_xml(declared, build_voc_object(box=box)))
        assert load_dataset(tmp_path).samples[0].boxes.tolist() == [expected]


def test_difficult_and_empty_files(tmp_path):
    write_file(tmp_path / "b.xml", build_voc_xml())
    write_image(tmp_path / "b.jpg")
    dataset = load_xml(tmp_path, build_voc_xml(build_voc_object(extra="<Difficult>1</Difficult>")))
    assert [sample.difficult.tolist() for sample in dataset.samples] == [[True], []]


def test_each_correction_has_a_diagnostic(tmp_path):
    objects = [
        ("Oil tank", (30, 40, 10, 20)),
        ("oil_tank", (-5, 20, 99, 40)),
        ("oil_tank", (5, 5, 5, 9)),
    ]
    write_image(tmp_path / "unlabelled.jpg")
    dataset = load_xml(
        tmp_path, build_voc_xml(*(build_voc_object(*arguments) for arguments in objects))
    )
    assert dataset.samples[0].boxes.tolist() == [BOX, [0, 20, 80, 40]]
    assert dataset.classes == ("oil_tank",)
    kinds = ["merged classes", "swapped corners", "clipped box", "dropped box", "no label file"]
    assert get_diagnostic_kinds(dataset) == kinds
    assert sum("a.xml" in diagnostic.message for diagnostic in dataset.diagnostics) == 3


@pytest.mark.parametrize(
    ("tag", "values"),
    [
        # A 3-4-5 rotation: the hull is 0.8 w + 0.6 h wide and 0.6 w + 0.8 h high.
        ("robndbox", {"cx": 40, "cy": 30, "w": 20, "h": 10, "angle": np.arctan2(3, 4)}),
        (
            "robndbox",
            {"x_left_top": 35, "y_left_top": 20, "x_right_top": 51, "y_right_top": 32}
            | {
                "x_right_bottom": 45,
                "y_right_bottom": 40,
                "x_left_bottom": 29,
                "y_left_bottom": 28,
            },
        ),
        ("polygon", {"x1": 35, "y1": 20, "x2": 51, "y2": 32, "x3": 29, "y3": 40}),
    ],
)
def test_rotated_box_gives_its_bounding_box(tmp_path, tag, values):
    content = "".join(f"<{name}>{value}</{name}>" for name, value in values.items())
    xml = build_voc_xml(f"<object><name>ship</name><{tag}>{content}</{tag}></object>")
    dataset = load_xml(tmp_path, xml)
    np.testing.assert_allclose(dataset.samples[0].boxes, [[29, 20, 51, 40]])
    assert dataset.samples[0].has_rotated_boxes


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (CLEAN[:-9], "broken XML"),
        ("", "broken XML"),
        (CLEAN.encode("gbk"), "broken XML"),
        ("<annotations><image/></annotations>", "CVAT"),
        (build_voc_xml("<objects>", build_voc_object(), "</objects>"), "export it as Pascal VOC"),
        (build_voc_xml("<object><name>a</name><polygon/></object>"), "polygons"),
        (build_voc_xml(build_voc_object(box=(1, 2, "3,5", 4))), "'3,5'"),
        (build_voc_xml(build_voc_object(box=(1, 2, "nan", 4))), "not a number"),
        (build_voc_xml(build_voc_object("")), "no <name>"),
        (
            '<!DOCTYPE a [<!ENTITY e SYSTEM "secret.txt">]>'
            + build_voc_xml(build_voc_object("&e;")),
            "entities",
        ),
    ],
)
def test_errors_name_the_file_and_cause(tmp_path, xml, cause):
    with pytest.raises(UserError, match=f"a.xml.*{cause}"):
        load_xml(tmp_path, xml)


def test_real_files_from_many_tools(shared):
    for path in sorted((shared / "voc-xml").rglob("*.xml")):
        if path.name == "train.xml":
            with pytest.raises(UserError, match="CVAT"):
                load_dataset(path)
            continue
        dataset = load_dataset(path)
        dropped = sum(diagnostic.kind == "dropped box" for diagnostic in dataset.diagnostics)
        assert len(dataset.samples[0].boxes) + dropped == path.read_bytes().count(b"<object>") > 0
