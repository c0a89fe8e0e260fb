import os
import sys
from unittest.mock import Mock

import pytest

from tests.helpers import run_python
from tfssd.utils.telemetry import OPT_OUT_VARIABLES, disable_telemetry

# The import hook stops the process before any library with telemetry is loaded.
FIRST_IMPORT_SCRIPT = """
import os, sys
import tfssd

class ImportHook:
    def find_spec(self, name, path, target=None):
        if name in ("onnxruntime", "openvino", "nncf", "tf2onnx"):
            variables = "ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"
            print(name, *map(os.getenv, variables), sys.modules.get("openvino_telemetry", "absent"))
            sys.exit()

sys.meta_path.insert(0, ImportHook())
"""
EXPORT = "tfssd.export_model(None, {!r}, sys.argv[1] + '/out')"


@pytest.mark.parametrize(
    ("statement", "library"),
    [
        ("tfssd.Detector(sys.argv[1] + '/a.onnx')", "onnxruntime"),
        ("tfssd.Detector(sys.argv[1] + '/a.xml')", "openvino"),
        pytest.param(EXPORT.format("onnx"), "tf2onnx", marks=pytest.mark.slow),
        pytest.param(EXPORT.format("openvino"), "openvino", marks=pytest.mark.slow),
    ],
)
def test_python_api_opts_out_before_the_first_import(tmp_path, statement, library):
    (tmp_path / "a.onnx").touch()
    (tmp_path / "a.xml").touch()
    environment = {key: value for key, value in os.environ.items() if key not in OPT_OUT_VARIABLES}
    result = run_python("-c", FIRST_IMPORT_SCRIPT + statement, tmp_path, env=environment)
    assert result.stdout.split() == [library, "1", "1", "None"]


def test_onnx_runtime_that_is_already_imported_is_disabled(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", onnxruntime := Mock())
    disable_telemetry()
    onnxruntime.disable_telemetry_events.assert_called_once_with()


def test_installed_openvino_client_obeys_the_variable():
    script = "from openvino_telemetry import Telemetry; print(Telemetry.opted_out_by_env())"
    disable_telemetry()
    assert run_python("-c", script).stdout.strip() == "True"
