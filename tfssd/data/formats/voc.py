"""Pascal VOC XML, including the rotated boxes of roLabelImg and DIOR."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from tfssd.data.formats.context import ParseContext
from tfssd.data.formats.parsing import (
    Annotation,
    ImageRecord,
    make_polygon_annotation,
    pair_coordinates,
    parse_bool,
    parse_class_name,
    parse_float,
    parse_path,
    parse_size,
    read_class_list,
)
from tfssd.data.split_files import find_split_name
from tfssd.errors import UserError, format_error
from tfssd.imaging.loader import is_image
from tfssd.utils.file_io import atomic_write

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_GEOMETRY_TAGS = ("bndbox", "robndbox", "rotated_bndbox", "polygon")  # in order of precedence
_DIOR_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_voc(files: Sequence[Path], context: ParseContext) -> None:
    if (class_list := context.root / "classes.txt").exists():  # VOC defines no class order
        context.classes = read_class_list(class_list)
    for file in files:
        with context.collect_errors():
            context.records.append(_read_file(file, context))


def parse_xml(file: Path) -> Any:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        return etree.fromstring(file.read_bytes().lstrip(b" \t\r\n"), parser)
    except (etree.XMLSyntaxError, OSError) as error:
        raise UserError(f"{file} is broken XML: {format_error(error)}") from error


def get_tag(element: Any) -> str:
    """Return the lowercase tag, without its namespace."""
    return str(element.tag.rpartition("}")[2].lower())


def _get_children(parent: Any, tag: str) -> list[Any]:
    return [child for child in parent.iterchildren(etree.Element) if get_tag(child) == tag]


def _get_texts(parent: Any) -> dict[str, str]:
    """Return the text of the first child with each tag."""
    children = parent.iterchildren(etree.Element, reversed=True)
    return {get_tag(child): (child.text or "").strip() for child in children}


def _read_file(file: Path, context: ParseContext) -> ImageRecord:
    root = parse_xml(file)
    elements = _get_children(root, "object")
    _check_structure(root, len(elements), file)
    declared_name = parse_path(_get_texts(root).get("filename", "")).name
    # <filename> goes stale when files are renamed, so the XML file's own stem comes first.
    image = context.lookup.find_image(file, declared_name=declared_name)
    if image is None and declared_name:
        image = context.lookup.find_image(file.with_name(f"{declared_name}.xml"))
    if image is None:
        declared_path = Path(declared_name)
        image = file.with_suffix(declared_path.suffix if is_image(declared_path) else ".jpg")
    size = next(map(_get_texts, _get_children(root, "size")), dict[str, str]())
    return ImageRecord(
        source=file,
        image=image,
        objects=[_parse_object(item, f"{file} line {item.sourceline}") for item in elements],
        declared_size=parse_size(size.get("width"), size.get("height")),
        split=find_split_name(context.get_relative_path(image).parent),
    )


def _check_structure(root: Any, object_count: int, file: Path) -> None:
    """Reject XML whose objects would otherwise be skipped without a message."""
    if next(root.iter(etree.Entity), None) is not None:
        raise UserError(f"{file} uses XML entities, which are never resolved: write them out")
    tags = [get_tag(element) for element in root.iter(etree.Element)]
    if "possibleresult" in tags:
        raise UserError(f"{file} is FAIR1M XML, which is not supported: convert it to DOTA or VOC")
    if tags.count("object") != object_count:
        raise UserError(f"{file} nests <object> in another tag: export it as Pascal VOC")
    if not object_count and (box_tags := {*_EDGES, *_GEOMETRY_TAGS, "objects"}.intersection(tags)):
        raise UserError(f"{file} has <{min(box_tags)}> but no <object>: export it as Pascal VOC")


def _parse_object(element: Any, location: str, tag: str = "") -> Annotation:
    fields = _get_texts(element)
    name = parse_class_name(fields.get("name"), f"{location} has no <name>: the value")
    crowd = parse_bool(fields.get("iscrowd"), f"{location}: <iscrowd>")
    difficult = parse_bool(fields.get("difficult"), f"{location}: <difficult>") or crowd
    tag = tag or next((tag for tag in _GEOMETRY_TAGS if tag in fields), "bndbox")
    geometries = _get_children(element, tag)
    if len(geometries) != 1:
        raise UserError(f"{location}: the object has {len(geometries)} <{tag}> tags: give it one")
    geometry = _get_texts(geometries[0])

    def parse_values(tags: Iterable[str]) -> list[float]:
        return [parse_float(geometry.get(tag, ""), f"{location}: <{tag}>") for tag in tags]

    has_corners = "xmin" not in geometry and ("x4" in geometry or "x_left_top" in geometry)
    if tag == "bndbox" and not has_corners:
        for attribute in map(_get_texts, element.iterfind("attributes/attribute")):
            is_rotation = attribute.get("name") == "rotation"
            if is_rotation and parse_float(attribute.get("value"), f"{location}: rotation"):
                raise UserError(f"{location}: the box is rotated by CVAT: export upright boxes")
        box = Annotation(name, parse_values(_EDGES), difficult, crowd)
        if rotated_tag := next((tag for tag in _GEOMETRY_TAGS[1:3] if tag in fields), None):
            rotated = _parse_object(element, location, rotated_tag)
            return rotated._replace(box=box.box)
        return box
    if "cx" in geometry:
        points = _compute_corners(*parse_values(("cx", "cy", "w", "h", "angle")))
    else:
        suffixes = _get_vertex_suffixes(geometry, location)
        points = pair_coordinates(parse_values(axis + end for end in suffixes for axis in "xy"))
    return make_polygon_annotation(name, points, difficult, crowd, is_rotated_box=True)


def _get_vertex_suffixes(geometry: dict[str, str], location: str) -> list[str]:
    """Return what follows x and y in the vertex tags: DIOR's corner names, or numbers."""
    if any(f"x_{corner}" in geometry for corner in _DIOR_CORNERS):
        return [f"_{corner}" for corner in _DIOR_CORNERS]
    numbers = {tag[1:] for tag in geometry if re.fullmatch(r"[xy]\d{1,6}", tag)}
    if len(numbers) < 3:
        tool = " (LabelMe XML is not supported)" if "pt" in geometry else ""
        raise UserError(
            f"{location}: the object has the geometry tags {sorted(geometry)}{tool}: "
            "write polygons as <x1>, <y1>, <x2> and so on"
        )
    return sorted(numbers, key=int)


def _compute_corners(
    x: float, y: float, width: float, height: float, angle: float
) -> list[tuple[float, float]]:
    """Return the corners of a roLabelImg box, whose `angle` is clockwise, in radians."""
    cos, sin = math.cos(angle) / 2, math.sin(angle) / 2
    offsets = (-width, -height), (width, -height), (width, height), (-width, height)
    return [(x + (dx * cos - dy * sin), y + (dx * sin + dy * cos)) for dx, dy in offsets]


def write_voc(
    path: Path, image: Path, size: tuple[int, int], objects: Iterable[Annotation]
) -> None:
    root = etree.Element("annotation")
    _add_children(root, folder=image.parent.name, filename=image.name)
    _add_children(etree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for annotation in objects:
        element = etree.SubElement(root, "object")
        _add_children(element, name=annotation.name, pose="Unspecified", truncated=0)
        _add_children(element, difficult=int(annotation.difficult or annotation.crowd))
        if annotation.crowd:  # other tools skip this tag, and ignore the region as difficult
            _add_children(element, iscrowd=1)
        edges = {tag: f"{edge:.10g}" for tag, edge in zip(_EDGES, annotation.box, strict=True)}
        _add_children(etree.SubElement(element, "bndbox"), **edges)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(etree.tostring(root, encoding="utf-8", pretty_print=True))


def _add_children(parent: Any, **texts: object) -> None:
    for tag, text in texts.items():
        etree.SubElement(parent, tag).text = _INVALID_XML_CHARACTERS.sub("\ufffd", str(text))
