"""Identifying the label format of a file from its content."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from tfssd.data.formats import csv_table, dota, map_layer, nwpu, voc, yolo
from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.parsing import is_number
from tfssd.data.split_files import SPLIT_ALIASES
from tfssd.errors import UserError
from tfssd.imaging.loader import is_image
from tfssd.utils.file_io import read_json, read_lines, read_text

SUPPORTED_FORMATS = "VOC, COCO, YOLO, DOTA, labelme, CSV, NWPU or a map layer"
EMPTY_TEXT = "empty"  # a background image in either YOLO or DOTA
_PREFIX_BYTES = 1 << 16


class Unsupported(NamedTuple):
    message: str
    is_label_file: bool = True  # False if the file may be unrelated to labels


type Identity = str | Unsupported | None  # a supported format's name; None if it holds no labels

_FORMATS_BY_SUFFIX = {
    r"\.(tfrecords?|record)(-\d+-of-\d+)?": "a TFRecord file",
    r"\.km[lz]": "KML",
}
_CONTAINERS_BY_SUFFIX = {
    r"\.(gml|fgb|gpx|dxf|mif|topojson)": "a map layer other than .gpkg, .geojson or .shp",
    r"\.(odgt|manifest|jsonl|ndjson)": "JSON Lines",
    r"\.(xlsx?|ods)": "a spreadsheet workbook",
    r"\.(geo)?parquet": "a Parquet table",
    r"\.mat": "a MATLAB file",
    r"\.(pkl|npy|npz|h5|sqlite)": "a binary data file",
}
# A JSON file has a format if it has all of the keys.
_FORMATS_BY_JSON_KEYS = {
    ("bounds_imcoords",): "xView GeoJSON",
    ("lng_lat", "wkt"): "xBD JSON",
    ("from_name", "to_name"): "Label Studio JSON",
    ("rectanglelabels",): "Label Studio JSON",
    ("annotations", "result"): "Label Studio JSON",
    ("shape_attributes",): "VGG Image Annotator (VIA) JSON",
    ("_via_settings",): "VGG Image Annotator (VIA) JSON",
    ("annotations?", "coordinates"): "CreateML JSON",
    ("items", "annotations", "categories"): "Datumaro JSON",
    ("classTitle", "exterior"): "Supervisely JSON",
    ("asset", "regions"): "VoTT JSON",
    ("box2d",): "BDD100K JSON",
}
_FORMATS_BY_XML_ROOT = {
    "annotations": "CVAT XML",
    "hrsc_image": "HRSC2016 XML",
    "dataset": "dlib XML",
    "kml": "KML",
}
_METADATA_ROOTS = re.compile(r".*metadata.*|pamdataset|isd|dimap_document|earthobservation|qgis")
_XML_BOX_TAGS = {"object", "bndbox", "box", "bbox", "polygon", "xmin", "hrsc_object"}
_LABEL_DIRECTORY = re.compile(r"labels?|labeltxt.*|annfiles|label_2|masks?")


def identify_file(file: Path, context: ParseContext) -> Identity:
    suffix = file.suffix.lower()
    if suffix in _IDENTIFIERS:
        try:
            return _IDENTIFIERS[suffix](file, context)
        except UserError as error:
            return Unsupported(str(error))
        except OSError as error:
            return Unsupported(f"{file} cannot be read: {error.strerror}")
    if is_image(file):
        is_mask = file.suffix == ".png" and _is_in_label_directory(file, context)
        return _describe(file, "a segmentation mask", is_label_file=False) if is_mask else None
    for table in (_FORMATS_BY_SUFFIX, _CONTAINERS_BY_SUFFIX):
        for pattern, description in table.items():
            if re.fullmatch(pattern, suffix):
                return _describe(file, description, is_label_file=table is _FORMATS_BY_SUFFIX)
    return None


def _describe(location: object, description: str, *, is_label_file: bool = True) -> Unsupported:
    return Unsupported(
        f"{location} is {description}, which is not a supported label format: "
        f"convert it to {SUPPORTED_FORMATS}",
        is_label_file,
    )


def _read_prefix(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_PREFIX_BYTES)


def _is_in_label_directory(file: Path, context: ParseContext) -> bool:
    directories = context.get_relative_path(file).parent.parts
    return any(_LABEL_DIRECTORY.fullmatch(name.lower()) for name in directories)


def _identify_xml(file: Path, context: ParseContext) -> Identity:
    if file.name.lower().endswith((".aux.xml", ".shp.xml")):
        return None
    prefix = _read_prefix(file)
    if re.match(rb"\s*(<\?[^>]*>\s*)?<annotation[\s>]", prefix):
        return "voc"  # the usual case, which need not be parsed twice
    try:
        root = voc.parse_xml(file)
    except UserError:
        if b"<metadata" in prefix:
            return None
        raise
    root_tag = voc.get_tag(root)
    if root_tag == "annotation":
        return "voc"
    if _METADATA_ROOTS.fullmatch(root_tag):
        return None
    has_boxes = any(voc.get_tag(element) in _XML_BOX_TAGS for element in root.iter(etree.Element))
    description = _FORMATS_BY_XML_ROOT.get(root_tag, f"<{root_tag}> XML")
    return _describe(file, description, is_label_file=has_boxes or root_tag == "annotations")


def _identify_json(file: Path, context: ParseContext) -> Identity:
    # The COCO release keeps captions and keypoints for the same images beside the boxes.
    if file.name.startswith(("captions_", "person_keypoints_")) and file != context.named_file:
        return None
    text = read_text(file)

    def has_keys(*keys: str) -> bool:
        return all(re.search(rf'"{key}"\s*:', text) for key in keys)

    if has_keys("images", "annotations", "categories"):
        return "coco"
    if has_keys("shapes", "(imagePath|points)"):
        return "labelme"
    for keys, description in _FORMATS_BY_JSON_KEYS.items():
        if has_keys(*keys):
            return _describe(file, description)
    if has_keys("annotations", "(image_id|file_name)"):
        return "coco"  # incomplete, and its reader names the missing key
    if has_keys("features", "geometry"):
        return Unsupported(f"{file} is GeoJSON: rename it to {file.stem}.geojson", False)
    read_json(file)  # a truncated label file must not pass for an unrelated one
    return _describe(file, "JSON with an unknown schema", is_label_file=False)


def _identify_layer(file: Path, context: ParseContext) -> Identity:
    if file.suffix.lower() == ".geojson" and b'"bounds_imcoords"' in _read_prefix(file):
        return _describe(file, "xView GeoJSON")
    return "layer"


def _identify_table(file: Path, context: ParseContext) -> Identity:
    prefix = _read_prefix(file).decode("utf-8-sig", errors="replace")
    if header := csv_table.find_header(re.sub(r"\r\n?", "\n", prefix)):
        if {"score", "confidence"}.intersection(header.columns) and file != context.named_file:
            message = f"{file} has scores, like detections: to read it as labels, give --labels"
            return Unsupported(message, is_label_file=False)
        return "csv"
    first_line = read_text(file).strip().partition("\n")[0]
    if "region_shape_attributes" in first_line:
        return _describe(file, "VGG Image Annotator (VIA) CSV")
    if "LabelName" in first_line:
        return _describe(file, "Open Images CSV")
    message = (
        f"{file} is CSV that starts with {first_line[:80]!r}: "
        "give it the columns image_path, xmin, ymin, xmax, ymax and label"
    )
    return Unsupported(message, is_label_file="xmin" in first_line.lower())


def _identify_text(file: Path, context: ParseContext) -> Identity:
    if nwpu.is_nwpu_file(file):
        return "nwpu"
    is_list = file.name.lower() in yolo.CLASS_LIST_NAMES or file.stem.lower() in SPLIT_ALIASES
    is_expected = context.lookup.has_image(file) or file == context.named_file
    is_expected = is_expected or (_is_in_label_directory(file, context) and not is_list)
    try:
        lines = read_lines(file)
    except UserError:
        if is_expected:
            raise
        return None
    is_in_dota_directory = file.parent.name.lower().startswith("labeltxt")
    if not lines:
        if is_expected and not is_list:
            return "dota" if is_in_dota_directory else EMPTY_TEXT
        return None
    number, line = lines[0]
    identity = _identify_line(line, is_in_dota_directory)
    if identity in ("yolo", "dota"):
        if is_expected or not context.images:
            return identity
        return Unsupported(f"{file} has no image of the same name: add the image", False)
    if identity is None and (is_list or not is_expected):
        return None
    description = identity or "text with an unknown syntax"
    location = f"{file} line {number}, {line[:60]!r},"
    return _describe(location, description, is_label_file=is_expected or not context.images)


def _identify_line(line: str, is_in_dota_directory: bool) -> str | None:
    """Return "yolo", "dota", or the description of another format."""
    tokens, cells = line.split(), line.rstrip(",").split(",")
    syntax = "".join("n" if is_number(token) else "w" for token in tokens)  # number or word
    if dota.HEADER_PATTERN.match(line) or re.fullmatch("n{8}w+n?", syntax):
        return "dota"
    if re.fullmatch("n{5,}", syntax):
        if max(map(float, tokens[1:5])) <= yolo.MAX_NORMALIZED_VALUE:
            return "yolo"
        return "dota" if is_in_dota_directory else "text with coordinates in pixels"
    if re.fullmatch("wn{14,15}", syntax):
        return "KITTI text"
    if len(cells) >= 5 and all(map(is_number, cells)):
        return {8: "VisDrone text", 9: "MOT text", 10: "MOT text"}.get(len(cells), "headerless CSV")
    if nwpu.LINE_PATTERN.fullmatch(line):
        return "NWPU text outside a 'ground truth' directory"
    if re.fullmatch("w+n{4,}w*", syntax) or re.search(r"\d(,\s*[\d.]+){3}", line):
        return "a text list of boxes"
    return None


_IDENTIFIERS: dict[str, Callable[[Path, ParseContext], Identity]] = {
    ".xml": _identify_xml,
    ".json": _identify_json,
    ".txt": _identify_text,
    ".csv": _identify_table,
    ".tsv": _identify_table,
    **dict.fromkeys(map_layer.LAYER_SUFFIXES, _identify_layer),
}
