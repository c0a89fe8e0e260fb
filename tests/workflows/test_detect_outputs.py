import csv

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

import tfssd
from tests.helpers import UTM, make_detections, write_file, write_raster
from tests.imaging.rasters import run_gdal
from tests.inference.painted import RectangleFinder, assert_finds, paint
from tfssd.errors import UserError
from tfssd.visualization.drawing import draw_boxes
from tfssd.workflows.detect import detect_files

BOXES = [(20, 30, 60, 50), (120, 30, 160, 50), (120, 130, 150, 150)]
PIXELS = paint((300, 200), BOXES)


class TwoClassFinder(RectangleFinder):
    """Boxes 40 pixels wide are ships that score 0.9, and the others are tanks that score 0.6."""

    def __init__(self):
        super().__init__(classes=("ship", "storage tank"))

    def __call__(self, images):
        xyxy, _ = super().__call__(images)
        is_ship = xyxy[..., 2] - xyxy[..., 0] == 40
        return xyxy, np.stack([is_ship * 0.9, ~is_ship * 0.6], axis=-1)


def make_map_box(left, top, right, bottom):
    return shapely.box(
        400_000 + left / 2, 3_285_000 - bottom / 2, 400_000 + right / 2, 3_285_000 - top / 2
    )


def read_rows(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


@pytest.fixture
def raster(tmp_path):
    return write_raster(tmp_path / "a.tif", PIXELS.transpose(2, 0, 1))


@pytest.fixture
def zones(tmp_path):
    windows = (5, 5, 100, 100), (100, 5, 200, 190), (210, 5, 290, 100), (900, 0, 990, 100)
    fields = {"owner": list("abcd"), "Name": ["=west", "east", None, "outside"]}
    layer = geopandas.GeoDataFrame(fields, geometry=[make_map_box(*w) for w in windows], crs=UTM)
    layer.to_crs(4326).to_file(tmp_path / "zones.gpkg")
    return tmp_path / "zones.gpkg"


def test_counts_by_named_polygon(tmp_path, raster, zones):
    options = {"area": zones, "counts": tmp_path / "counts.csv"}
    detect_files([raster], TwoClassFinder(), **options, draw=tmp_path / "drawn")
    header, *rows = read_rows(options["counts"])
    assert header == ["area", "label", "count"]
    assert [row[0] for row in rows[::2]] == ["'=west", "east", "polygon 3", "outside"]
    assert [row[2] for row in rows] == ["1", "0", "1", "1", "0", "0", "", ""]
    drawing = np.asarray(Image.open(tmp_path / "drawn/a.jpg"))
    assert drawing[70, 210].min() > 200 > drawing[70, 250].max()  # on and inside an outline

    detect_files([raster], TwoClassFinder(), **options, area_field="owner", classes=["Ship"])
    assert read_rows(options["counts"])[1:3] == [["a", "ship", "1"], ["b", "ship", "1"]]
    with pytest.raises(UserError, match="no field 'zone'"):
        detect_files([raster], TwoClassFinder(), **options, area_field="zone")


def test_counts_by_image_replace_only_counts(tmp_path, raster):
    detect_files([raster], TwoClassFinder(), counts=tmp_path / "counts.csv")
    expected = [[str(raster), "ship", "2"], [str(raster), "storage tank", "1"]]
    assert read_rows(tmp_path / "counts.csv")[1:] == expected
    with pytest.raises(UserError, match="not tfssd's counts"):
        detect_files([raster], TwoClassFinder(), counts=write_file(tmp_path / "b.csv", "text"))
    with pytest.raises(UserError, match="two outputs"):
        detect_files([raster], TwoClassFinder(), counts=tmp_path / "c.csv", out=tmp_path / "c.csv")


def test_classes_select_detections():
    assert_finds(tfssd.Detector(TwoClassFinder(), classes=["storage_tank"])(PIXELS), BOXES[2:])
    with pytest.raises(UserError, match="no class 'boat'"):
        tfssd.Detector(TwoClassFinder(), classes=["boat"])


def test_shapely_area_is_in_the_image_crs_or_in_pixels(raster):
    area = make_map_box(0, 0, 100, 100)
    in_degrees = geopandas.GeoSeries([area], crs=UTM).to_crs(4326)
    for source, polygons in (
        (raster, area),
        (raster, in_degrees),
        (PIXELS, shapely.box(0, 0, 99, 99)),
    ):
        assert_finds(tfssd.Detector(TwoClassFinder(), area=polygons)(source), BOXES[:1])
    with pytest.raises(UserError, match="degrees or pixels"):
        tfssd.Detector(TwoClassFinder(), area=in_degrees[0])(raster)
    with pytest.raises(UserError, match="Shapely polygons"):
        tfssd.Detector(TwoClassFinder(), area=shapely.Point(1, 2))


def test_area_limits_the_pixels_that_the_network_sees():
    inside, crossing, outside = (1500, 1500, 1540, 1520), (1300, 1700, 1900, 1720), (40, 40, 80, 60)
    runtime, scene = RectangleFinder(), paint((3000, 3000), [inside, crossing, outside])
    detections = tfssd.Detector(runtime, area=shapely.box(1400, 1400, 1800, 1800))(scene)
    assert_finds(detections, [inside, crossing])
    assert sum(height * width for height, width in runtime.shapes) < 0.15 * 3000**2


def test_shapefile_is_read_by_gdal_and_trains_again(tmp_path, raster):
    path = tmp_path / "ships.shp"
    detect_files([raster], TwoClassFinder(), out=path)
    assert "Feature Count: 3" in run_gdal("ogrinfo", "-so", "-al", path)
    dataset = tfssd.load_dataset(raster, labels=path)
    np.testing.assert_allclose(dataset.samples[0].boxes, BOXES, atol=1e-3)
    with pytest.raises(UserError, match="--overwrite"):
        detect_files([raster], TwoClassFinder(), out=path)
    index = write_file(tmp_path / "ships.qix", "stale")
    detect_files([raster], TwoClassFinder(), out=path, overwrite=True, classes=["ship"])
    assert pyogrio.read_info(path)["features"] == 2 and not index.exists()


def test_shapefile_keeps_a_file_of_the_same_stem(tmp_path, raster):
    projection = write_file(tmp_path / "photo.prj", "of photo.jpg")
    with pytest.raises(UserError, match=r"would replace .*photo\.prj"):
        detect_files([raster], TwoClassFinder(), out=tmp_path / "photo.shp", overwrite=True)
    assert projection.read_text() == "of photo.jpg"


def test_crop_sheet_starts_with_the_least_confident(tmp_path, raster, monkeypatch):
    from tfssd.visualization import sheets

    titles, build_sheet = [], sheets.build_contact_sheet

    def record_titles(cells, *arguments):
        titles.extend(title.splitlines()[0] for title, _ in cells)
        return build_sheet(cells, *arguments)

    monkeypatch.setattr(sheets, "build_contact_sheet", record_titles)
    for _ in range(2):  # the sheet is no input of the second command
        detect_files([tmp_path], TwoClassFinder(), crops=tmp_path / "crops.png")
    assert titles == ["storage tank 0.60", "ship 0.90", "ship 0.90"] * 2


def test_detections_convert_plot_and_save(tmp_path, raster):
    detections = tfssd.Detector(TwoClassFinder())(raster)
    ships = detections[detections.names == "ship"]
    assert ships.map_boxes[0].tolist() == [400_010, 3_284_975, 400_030, 3_284_985]
    converted = detections.to_supervision()
    assert converted.data["class_name"].tolist() == ["ship", "ship", "storage tank"]
    assert converted.area.tolist() == [800, 800, 600]
    assert ships.plot().getpixel((20, 40)) == ships.plot(PIXELS).getpixel((20, 40)) != (250,) * 3
    layer = geopandas.read_file(ships.save(tmp_path / "ships.gpkg"))
    assert layer.geom_equals(ships.to_geodataframe()).all()
    assert Image.open(ships.save(tmp_path / "ships.jpg")).size == (300, 200)
    with pytest.raises(UserError, match="overwrite"):
        ships.save(tmp_path / "ships.gpkg")
    from_array = tfssd.Detector(TwoClassFinder())(PIXELS)
    with pytest.raises(UserError, match="image="):
        from_array.plot()
    with pytest.raises(UserError, match="no georeferencing"):
        from_array.save(tmp_path / "array.geojson")


def test_legend_of_100_classes_hides_no_imagery():
    classes = tuple(f"class number {label}" for label in range(100))
    detections = make_detections([(280, 180, 290, 190)] * 100, [0.9] * 100, range(100), classes)
    drawing = draw_boxes(PIXELS, detections)
    np.testing.assert_array_equal(drawing[:170], PIXELS[:170])
    assert len(np.unique(drawing[200::17].reshape(-1, 3), axis=0)) >= 100
