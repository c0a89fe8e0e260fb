import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.label_files import (
    SHIP,
    WRITERS,
    load_objects,
    write_dataset,
    write_voc_file,
)
from tests.helpers import write_file, write_image
from tfssd.data.formats.nwpu import CLASSES
from tfssd.data.loader import load_dataset
from tfssd.errors import UserError


@st.composite
def draw_object(draw):
    (x1, x2), (y1, y2) = (
        sorted(draw(st.sets(st.integers(0, 4 * side), min_size=2, max_size=2))) for side in (79, 59)
    )
    return draw(st.sampled_from(CLASSES)), (x1 / 4, y1 / 4, x2 / 4 + 1, y2 / 4 + 1)


FRAGMENTS = [b"", b"-", b"0", b"1e999", b"1e300", b"nan", b"null", b"[]", b"{}", b"\xff", b"\0"]
FRAGMENTS += [bytes([character]) for character in b"\n \"',;:.<>/&*"]
MUTATIONS = st.tuples(
    st.floats(0, 1), st.sampled_from([0, 1, 2, 5, 999]), st.sampled_from(FRAGMENTS)
)


@pytest.mark.parametrize("format_name", WRITERS)
@given(objects=st.lists(draw_object(), min_size=1, max_size=5))
def test_reader_returns_the_written_objects(tmp_path_factory, format_name, objects):
    directory = tmp_path_factory.mktemp("data")
    write_dataset(directory, format_name, objects)
    assert load_objects(directory) == objects


@pytest.mark.filterwarnings("ignore::RuntimeWarning:pyogrio")
@pytest.mark.parametrize("target", [*WRITERS, "data.yaml", "splits/train.txt"])
@given(mutations=st.lists(MUTATIONS, min_size=1, max_size=3))
def test_mutated_file_gives_valid_boxes_or_user_error(tmp_path_factory, target, mutations):
    directory = tmp_path_factory.mktemp("data")
    file = write_dataset(directory, target if target in WRITERS else "yolo", [SHIP] * 2)
    if target == "splits/train.txt":
        write_file(directory / target, "a.jpg\n")
    file = file if target in WRITERS else directory / target
    content = file.read_bytes()
    for fraction, length, fragment in mutations:
        start = int(fraction * len(content))
        content = content[:start] + fragment + content[start + length :]
    file.write_bytes(content)
    try:
        dataset = load_dataset(directory)
    except UserError as error:
        assert directory.name in str(error)
        return
    for sample in dataset.samples:
        assert (sample.boxes[:, :2] >= 0).all() and (sample.boxes[:, 2:] <= sample.size).all()
        assert (sample.boxes[:, :2] < sample.boxes[:, 2:]).all()


@pytest.mark.parametrize("format_name", ["voc", "dota", "labelme", "csv", "layer"])
def test_unicode_composition_does_not_split_a_class(tmp_path, format_name):
    write_dataset(tmp_path, format_name, [("ch\u00eane", SHIP[1]), ("che\u0302ne", SHIP[1])])
    assert load_dataset(tmp_path).classes == ("ch\u00eane",)


def test_two_primary_formats_require_a_selection(tmp_path):
    write_dataset(tmp_path, "coco")
    write_voc_file(tmp_path / "xml", [SHIP])
    with pytest.raises(UserError, match="voc and coco"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, labels=tmp_path / "xml").format == "voc"


@pytest.mark.parametrize("format_name", ["csv", "labelme", "dota"])
def test_auxiliary_format_must_not_label_more_images(tmp_path, format_name):
    write_dataset(tmp_path, format_name)
    write_image(tmp_path / "b.jpg")
    write_voc_file(tmp_path, [SHIP], stem="b")
    with pytest.raises(UserError, match=f"voc and {format_name}"):
        load_dataset(tmp_path)
    write_voc_file(tmp_path, [SHIP])
    assert load_dataset(tmp_path).format == "voc"


def test_class_field_requires_a_format_with_fields(tmp_path):
    write_dataset(tmp_path, "voc")
    with pytest.raises(UserError, match="--class-field 'kind' does not apply to the voc"):
        load_dataset(tmp_path, class_field="kind")
