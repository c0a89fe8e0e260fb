import json
import shutil

import numpy as np
import pytest
from PIL import Image

import tfssd
from tests.helpers import assert_same_detections, run_python
from tfssd.inference.runtimes.onnx_runtime import OnnxRuntime
from tfssd.storage.model_paths import PRETRAINED_MODEL_PATH

WITHOUT_TENSORFLOW_SCRIPT = """
import sys
sys.modules.update(tensorflow=None, keras=None)
from tfssd.cli import main
main()
"""


def run_cli_without_tensorflow(*arguments):
    result = run_python("-c", WITHOUT_TENSORFLOW_SCRIPT, *arguments, "--json")
    assert "[W:" not in result.stderr  # ONNX Runtime's warnings
    return json.loads(result.stdout)


def test_run_detects_and_evaluates_without_tensorflow(fast_run, scenes):
    image = min(scenes.rglob("*.jpg"))
    rows = run_cli_without_tensorflow("detect", image, "--model", fast_run)
    expected = tfssd.Detector(fast_run / "best.keras")(image)
    assert len(rows) == len(expected) > 0
    np.testing.assert_allclose([row["box"] for row in rows], expected.boxes, atol=0.05)
    assert run_cli_without_tensorflow("evaluate", scenes, "--model", fast_run)["map50"] > 0.3


@pytest.mark.slow
def test_shipped_copy_equals_the_shipped_model(scenes):
    detector, reference = (tfssd.Detector(m, score=0.02) for m in (None, PRETRAINED_MODEL_PATH))
    assert isinstance(detector.runtime, OnnxRuntime)
    image = np.asarray(Image.open(min(scenes.rglob("*.jpg"))))
    assert_same_detections(detector(image), reference(image), 0.02, 0.1, 0.001)


def test_stale_or_damaged_copy_is_not_run(fast_run, scenes, tmp_path):
    run, image = shutil.copytree(fast_run, tmp_path / "run"), min(scenes.rglob("*.jpg"))
    model = tfssd.load_model(run)
    kernel, bias = model.get_layer("head").get_weights()
    model.get_layer("head").set_weights([0 * kernel, 0 * bias - 20])
    assert len(tfssd.Detector(run)(image))
    model.save(run / "best.keras")
    assert not len(tfssd.Detector(run)(image))

    shutil.copyfile(fast_run / "best.keras", run / "best.keras")
    (run / "best.runtime.onnx").write_bytes((run / "best.runtime.onnx").read_bytes()[:1000])
    assert len(tfssd.Detector(run)(image))
    tfssd.train(scenes, run, resume=True)
    assert isinstance(tfssd.Detector(run).runtime, OnnxRuntime)
