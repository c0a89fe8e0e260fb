from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import cv2
import numpy as np
import pytest

from tests.data.scene_builders import (
    SPLITS,
    get_split_by_id,
    make_dataset,
    make_grid_boxes,
    make_texture,
    write_photo,
    write_photos,
    write_tile,
)
from tests.helpers import write_raster
from tfssd.data.chips import open_sample
from tfssd.data.footprints import Footprint, compute_footprints, find_overlaps
from tfssd.data.loader import load_dataset
from tfssd.data.split_record import build_split_record, find_trained_samples
from tfssd.data.splits import get_split_samples, with_splits


def assert_disjoint_ground(dataset, origins):
    """No ground pixel is visible in two splits, and each split has objects."""
    visible = {split: np.zeros((1400, 2800), bool) for split in SPLITS}
    for split in SPLITS:
        samples = get_split_samples(dataset, split)
        assert sum(len(sample.boxes) for sample in samples)
        for sample in samples:
            left, top = np.add(origins[sample.path], sample.window[:2])
            pixels = open_sample(sample).read_overview(max(sample.size))[..., 0]
            visible[split][top : top + sample.size[1], left : left + sample.size[0]] |= pixels > 0
    for first, second in combinations(SPLITS, 2):
        assert not (visible[first] & visible[second]).any()
    assert visible["train"].sum() > visible["val"].sum() + visible["test"].sum()


@pytest.mark.parametrize("is_georeferenced", [True, False])
@pytest.mark.parametrize("grid", [(40, 1), (9, 9)])
def test_chips_with_half_stride_share_no_ground(tmp_path, is_georeferenced, grid):
    ground, samples, origins = make_texture(2700, 700), [], {}
    for left, top in product(*(range(0, 64 * count, 64) for count in grid)):
        pixels = ground[top : top + 128, left : left + 128]
        if is_georeferenced:
            sample = write_tile(tmp_path / f"{left}-{top}.tif", pixels, [(8, 8, 24, 24)], left, top)
        else:
            sample = write_photo(tmp_path / f"{left}-{top}.jpg", pixels, quality=90)
        samples.append(sample)
        origins[sample.path] = left, top
    assert_disjoint_ground(with_splits(make_dataset(samples)), origins)


@pytest.mark.parametrize("format", ["voc", "layer"])
@pytest.mark.parametrize("shift", [0, 37])
def test_dates_of_one_scene_share_no_ground_and_keep_their_split(tmp_path, format, shift):
    samples, origins = [], {}
    for date in range(3):
        offset, xyxy = date * shift, make_grid_boxes(600, 600)
        samples.append(
            write_tile(tmp_path / f"{date}.tif", make_texture(600, 600, date), xyxy, offset, offset)
        )
        origins[samples[-1].path] = offset, offset
    dataset = with_splits(make_dataset(samples, format=format))
    assert_disjoint_ground(dataset, origins)
    first_date = get_split_by_id(with_splits(make_dataset(samples[:1], format=format)))
    assert first_date.items() <= get_split_by_id(dataset).items()

    record = build_split_record(dataset)
    assert not find_trained_samples(get_split_samples(dataset, "test"), record)
    original = make_dataset(samples, format=format)
    for restored in (with_splits(original, dataset.splits), with_splits(original, record=record)):
        assert restored.splits == dataset.splits
        assert [len(s.boxes) for s in restored.samples] == [len(s.boxes) for s in dataset.samples]


def test_reencoded_resized_and_flipped_copies_share_a_split(tmp_path):
    samples = []
    for seed in range(25):
        pixels = make_texture(160, 120, seed)
        copies = {"a.png": pixels, "b.jpg": pixels, "c.jpg": cv2.resize(pixels, (100, 75))}
        copies |= {"d.jpg": pixels[::-1], "e.jpg": np.rot90(pixels)}
        samples += [write_photo(tmp_path / f"{seed}-{name}", copy) for name, copy in copies.items()]
    splits = get_split_by_id(with_splits(make_dataset(samples)))
    assert len(splits) == 125 and set(splits.values()) == set(SPLITS)
    assert len({(image_id.split("-")[0], split) for image_id, split in splits.items()}) == 25


def test_shared_watermark_does_not_join_images(tmp_path):
    samples = []
    for seed in range(20):
        pixels = make_texture(300, 300, seed)
        pixels[-70:, -120:] = make_texture(120, 70, 99)
        samples.append(write_photo(tmp_path / f"{seed}.png", pixels))
    splits = get_split_by_id(with_splits(make_dataset(samples)))
    assert len(splits) == 20 and set(splits.values()) == set(SPLITS)


def test_adding_and_renaming_images_moves_no_image(tmp_path):
    samples = write_photos(tmp_path, range(200))
    renamed = [replace(sample, id=f"new/{sample.id}") for sample in samples[::-1]]
    final = get_split_by_id(with_splits(make_dataset(renamed)))
    assert 120 < Counter(final.values())["train"] < 160
    for count in (40, 41, 100):
        splits = get_split_by_id(with_splits(make_dataset(samples[:count])))
        assert splits == {image_id: final[f"new/{image_id}"] for image_id in splits}


def test_record_keeps_splits_that_the_keys_would_change(tmp_path):
    samples = write_photos(tmp_path, range(60))
    ids = [sample.id for sample in samples]
    given = {"train": ids[:20], "val": ids[20:25], "test": ids[25:30]}
    first = with_splits(make_dataset(samples[:30], splits=given))
    second = with_splits(make_dataset(samples), record=build_split_record(first))
    assert get_split_by_id(first).items() <= get_split_by_id(second).items()


@pytest.mark.parametrize("object_count", [3, 5, 9, 10, 20, 50])
def test_most_of_few_objects_train_and_some_test(tmp_path, object_count):
    for start in range(0, 200, 50):
        samples = write_photos(tmp_path, range(start, start + object_count))
        counts = Counter(get_split_by_id(with_splits(make_dataset(samples))).values())
        assert counts["train"] >= 0.55 * object_count and counts["test"]
        assert bool(counts["val"]) == (object_count >= 10)


def test_five_objects_in_one_scene_leave_one_for_test(tmp_path):
    xyxy = [(x, x // 2, x + 20, x // 2 + 20) for x in range(50, 800, 150)]
    dataset = with_splits(
        make_dataset([write_tile(tmp_path / "a.tif", make_texture(900, 900), xyxy)])
    )
    counts = [sum(len(s.boxes) for s in get_split_samples(dataset, split)) for split in SPLITS]
    assert counts == [4, 0, 1]


def test_footprints_overlap_across_crs_and_the_antimeridian(tmp_path):
    placements = [
        ("EPSG:32660", (10, 0, 833_500, 0, -10, 1000)),  # 180° is at easting 833,979
        ("EPSG:4326", (1e-4, 0, -179.999, 0, -1e-4, 0.008)),
        ("EPSG:32660", (10, 0, 832_500, 0, -10, 1000)),  # adjacent to the first
    ]
    samples = []
    for seed, (crs, transform) in enumerate(placements):
        samples.append(write_tile(tmp_path / f"{seed}.tif", make_texture(100, 100, seed), []))
        write_raster(samples[-1].path, make_texture(100, 100, seed)[None], transform, crs)
    footprints = [Footprint.from_key(f.to_key()) for f in compute_footprints(samples)]
    assert set(map(tuple, find_overlaps(footprints).pairs.tolist())) == {(0, 1), (1, 0)}


def test_image_hash_is_stable_across_versions(tmp_path):
    y, x = np.indices((128, 128))
    sample = write_photo(
        tmp_path / "a.png", ((x * x + 3 * y * x + 7 * y) // 40 % 256).astype(np.uint8)
    )
    assert compute_footprints([sample])[0].to_key() == "H4eExzmGZsmZa2utVVasgA"


def test_vhr10_without_split_files_gets_the_published_split(shared, tmp_path):
    published = load_dataset(shared / "nwpu-vhr10")
    expected = get_split_by_id(published)
    assert get_split_by_id(with_splits(replace(published, splits={}))) == expected

    # A conversion of the full release: other names, and 123 further images.
    renamed = [replace(s, id=f"image{index}.jpg") for index, s in enumerate(published.samples)]
    converted = make_dataset(renamed + write_photos(tmp_path, range(123)), published.classes)
    splits = get_split_by_id(with_splits(converted))
    assert splits == {
        new.id: expected[old.id] for new, old in zip(renamed, published.samples, strict=True)
    }
