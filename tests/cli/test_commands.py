import json

import pytest

from tests.helpers import run_cli, run_python, write_file


def test_demo_learns_and_reports_synthetic_data(demo):
    assert json.loads((demo / "report/scores.json").read_text())["map50"] >= 0.8
    assert "synthetic" in (demo / "stdout").read_text()
    assert len(list((demo / "drawn").iterdir())) == 3
    assert (demo / "savedmodel/saved_model.pb").exists()


def test_inspect_needs_no_tensorflow(scenes, tmp_path):
    script = "import sys; sys.modules.update(tensorflow=None, keras=None); import tfssd.__main__"
    result = run_python("-c", script, "inspect", scenes, "--json", "--sheet", tmp_path / "a.jpg")
    report = json.loads(result.stdout)
    assert (report["images"], report["problems"]) == (30, [])
    assert report["boxes"] == sum(report["classes"].values()) > 100
    assert (tmp_path / "a.jpg").exists()


@pytest.mark.slow
def test_import_changes_no_process_state():
    script = (
        "import os, logging, keras, cv2; before = dict(os.environ);"
        "import tfssd.cpu.fusion; from tfssd import *;"
        "print(before == dict(os.environ), logging.getLogger('tfssd').handlers)"
    )
    assert run_python("-c", script).stdout == "True []\n"


def test_detect_feeds_evaluate_and_reports_a_broken_image(scenes, fast_run, tmp_path):
    broken, results = write_file(tmp_path / "broken.jpg", "no"), tmp_path / "results.json"
    result = run_cli(
        "detect", scenes, broken, "--model", fast_run, "--score", 0.01, "--out", results, status=1
    )
    assert "broken.jpg" in result.stderr and "scale 1" in result.stderr
    from_file = json.loads(run_cli("evaluate", scenes, "--detections", results, "--json").stdout)
    run_row, file_row = json.loads(run_cli("compare", fast_run, results, "--json").stdout)
    assert run_row["map50"] == pytest.approx(from_file["map50"]) == file_row["map50"]
    assert run_row["fps"] > 0 < run_row["parameters"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "nowhere", "--out", "unused"], "nowhere does not exist"),
        (["inspect", "docs"], "holds no labels"),
        (["detect", "README.md", "--out", "results.txt"], "must end in"),
        (
            ["export", "--model", "docs", "--format", "onnx", "--out", "unused"],
            "not a run directory",
        ),
    ],
)
def test_user_error_is_one_line(arguments, cause):
    result = run_cli(*arguments, status=1)
    assert cause in result.stderr and len(result.stderr.splitlines()) == 1
