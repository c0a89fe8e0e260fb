"""Builders of small rasters and layers, and access to GDAL's programs as an outside check."""

import json
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from tests.helpers import write_file

RAMP = np.tile(np.arange(200), (1, 100, 1))


def make_ground(seed=0, size=192):
    """Three bands of reflectance from 400 to 1800, in parcels with fine texture."""
    rng = np.random.default_rng(seed)
    parcels = cv2.resize(rng.random((9, 9, 3)), (size, size), interpolation=cv2.INTER_NEAREST)
    return np.float32(400 + 1300 * parcels + 100 * rng.random((size, size, 1))).transpose(2, 0, 1)


def make_sea(seed=0, size=192):
    return np.float32(np.random.default_rng(seed).normal(220, 12, (3, size, size)))


def write_geojson(path, geometries, properties=None, crs=None):
    """`geometries` are GeoJSON dicts or shapely geometries."""
    features = [
        {
            "type": "Feature",
            "geometry": getattr(geometry, "__geo_interface__", geometry),
            "properties": properties[index] if properties else {"Label": "tree"},
        }
        for index, geometry in enumerate(geometries)
    ]
    layer = {"type": "FeatureCollection", "features": features}
    if crs:
        layer["crs"] = {"type": "name", "properties": {"name": crs}}
    return write_file(path, json.dumps(layer))


def run_gdal(*command, stdin=None):
    if not shutil.which(command[0]):
        pytest.skip("GDAL's programs are not installed")
    arguments = list(map(str, command))
    result = subprocess.run(arguments, input=stdin, capture_output=True, text=True, check=True)
    assert not result.stderr
    return result.stdout


def run_gdaltransform(raster, points, *options):
    stdin = "".join(f"{x} {y}\n" for x, y in points)
    output = run_gdal("gdaltransform", *options, "-output_xy", raster, stdin=stdin)
    return np.array(output.split(), float).reshape(-1, 2)
