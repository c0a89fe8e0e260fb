"""Rebuild the table of a results directory from its rows' detections, without their weights."""

import argparse
import gzip
import tempfile
from pathlib import Path

import tfssd
from experiments.ablation import ROWS
from tfssd.data.convert import convert_dataset
from tfssd.evaluation.tables import format_comparison, write_comparison
from tfssd.workflows.compare import compare_runs


def get_row_order(directory: Path) -> tuple[int, str]:
    row = directory.name.partition("-seed")[0]
    return ROWS.index(row) if row in ROWS else len(ROWS), directory.name


def rebuild_table(data: Path, results: Path) -> str:
    directories = sorted(
        (path.parent for path in results.glob("*/detections.json.gz")), key=get_row_order
    )
    with tempfile.TemporaryDirectory() as temporary_name:
        voc = Path(temporary_name, "voc")  # the detections name the converted images
        convert_dataset(tfssd.load_dataset(data), "voc", voc)
        paths = [Path(temporary_name, f"{directory.name}.json") for directory in directories]
        for path, directory in zip(paths, directories, strict=True):
            path.write_bytes(gzip.decompress((directory / "detections.json.gz").read_bytes()))
        table = compare_runs(paths, voc)
    write_comparison(table, results)
    return format_comparison(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    print(rebuild_table(**vars(parser.parse_args())))
