import os
import select
import signal
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from tests.helpers import ROOT
from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.data.batch_loader import BatchLoader, supports_processes
from tfssd.data.examples import TrainingExamples
from tfssd.data.loader import load_dataset
from tfssd.data.pipeline import build_training_pipeline

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")

PARENT_SCRIPT = """
import signal, sys
from tfssd.data.batch_loader import BatchLoader
class Examples:
    make_batch = list
loader = BatchLoader(Examples(), 2, use_processes=True)
signal.signal(signal.SIGINT, lambda *_: None)
for _ in sys.stdin:
    print([next(loader) for _ in range(100)][-1], flush=True)
"""


def load_examples(scenes, **settings):
    dataset, config = load_dataset(scenes), make_train_config("fast", **settings)
    examples = TrainingExamples(dataset.samples, config, ModelConfig(classes=dataset.classes))
    examples.cache.preload()
    return examples


@pytest.mark.parametrize("use_processes", [False, True])
def test_batches_equal_those_of_tf_data(scenes, use_processes):
    examples = load_examples(scenes)
    options = {"first_step": 3, "worker_index": 1, "worker_count": 2}
    expected = list(build_training_pipeline(examples, 4, **options).take(6).as_numpy_iterator())
    loader = BatchLoader(examples, 4, use_processes=use_processes, **options)
    np.testing.assert_equal(list(islice(loader, 6)), expected)


def test_processes_need_a_complete_cache(scenes):
    assert supports_processes(load_examples(scenes))
    assert not supports_processes(load_examples(scenes, cache_gb=0.001))


def test_workers_survive_an_interrupt_and_exit_with_their_parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = [sys.executable, "-c", PARENT_SCRIPT]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as parent:
        for expected in (b"[198, 199]\n", b"[398, 399]\n"):
            parent.stdin.write(b"\n")
            assert parent.stdout.readline() == expected
            os.killpg(parent.pid, signal.SIGINT)
        parent.kill()
        # The pipe reaches its end only when every worker has closed it.
        assert select.select([parent.stdout], [], [], 60)[0]
        assert parent.stdout.read() == b""
