import pytest

from tests.data.label_files import (
    get_objects,
    load_objects,
    write_dataset,
)
from tests.helpers import write_file, write_image
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError

HEADER = "image_path,xmin,ymin,xmax,ymax,label\n"
SEMICOLON_HEADER = HEADER.replace(",", ";")


def load_csv(directory, content, **options):
    write_image(directory / "a.png", (1300, 60))
    write_file(directory / "boxes.csv", content)
    return load_dataset(directory, **options)


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "a.png,10.125,20.5,1200,40,ship",
        "\ufeffsep=;\r\n" + SEMICOLON_HEADER + ";;;;;\r\n\r\na.png;10,125;20,50;1.200;40;ship\r\n",
        HEADER + 'a.png,"10,125","20,5",1200,40,ship,,',
        HEADER + 'a.png,10.125,20.50,"1,200.00",40,ship\n' + HEADER,
        'Survey\n\n,"Label", YMax,X Max,ymin,xmin,Image Path\n0,ship,40,1200,20.5,10.125,C:\\a.png',
        "filename\twidth\theight\tclass\txmin\tymin\txmax\tymax\ra.png\t1300\t60\tship\t10.125\t20.5\t1200\t40",
    ],
)
def test_spreadsheet_dialects(tmp_path, content):
    dataset = load_csv(tmp_path, content)
    assert dataset.classes == ("ship",)
    assert dataset.samples[0].boxes.tolist() == [[10.125, 20.5, 1200, 40]]


@pytest.mark.parametrize("row", ["a.png,,,,,", "a.png,0,0,0,0,Tree"])
def test_background_row(tmp_path, row):
    dataset = load_csv(tmp_path, HEADER + row)
    assert (len(dataset), get_objects(dataset), dataset.diagnostics) == (1, [], ())


def test_width_and_height_of_the_box_are_not_an_image_size(tmp_path):
    write_dataset(tmp_path, "csv", [("ship", (0, 0, 40, 30))], size=(40, 30))
    assert load_objects(tmp_path) == [("ship", (0, 0, 40, 30))]


def test_class_field_selects_the_column(tmp_path):
    content = HEADER.replace("label", "label,Tree Species") + "a.png,1,2,3,4,Tree,oak"
    assert load_csv(tmp_path, content, class_field="tree species").classes == ("oak",)


def test_file_names_define_splits(tmp_path):
    for split in ("train", "test"):
        write_image(tmp_path / f"{split[:2]}.png")
        write_file(tmp_path / f"{split}.csv", f"{HEADER}{split[:2]}.png,1,2,3,4,ship")
    assert load_dataset(tmp_path).splits == {"train": ["tr.png"], "test": ["te.png"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SEMICOLON_HEADER + "a.png;10;20;1.200;40;ship", "line 2: xmax.*decimals or thousands"),
        (HEADER + "a.png,10,5,20,30,40,ship", "line 2 has 7 cells"),
        (HEADER + "a.png,10,20,30,40,", "line 2: label"),
        (HEADER + "End of report", "line 2: xmin"),
        (HEADER + ",10,20,30,40,ship", "line 2 has no image_path"),
        (HEADER + 'a.png,10,20,30,40,"ship\na.png,1,2,3,4,car', "quotes"),
        (HEADER + "a.png,.1,.2,.3,.4,ship", "fractions"),
        (HEADER.replace("label", "species") + "a.png,1,2,3,4,oak", "--class-field"),
        ("image_path,x,y,label\na.png,1,2,oak", "give it the columns"),
    ],
)
def test_errors_name_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=f"boxes.csv.*{cause}"):
        load_csv(tmp_path, content)
