import pytest

from tfssd.config.presets import make_train_config
from tfssd.storage.checkpoint import LogRow, TrainingProgress
from tfssd.training.lr_schedule import compute_completed_fraction, compute_learning_rate


@pytest.mark.parametrize(
    ("compile_seconds", "seconds", "expected"),
    [(40, 40, 0), (40, 80, 0.5), (40, 120, 1), (130, 130, 1)],
)
def test_timed_schedule_starts_after_compilation(compile_seconds, seconds, expected):
    progress = TrainingProgress(seconds=seconds, log=[LogRow(1, compile_seconds, 0, 0, 0, 0)])
    assert compute_completed_fraction(make_train_config(minutes=2), progress) == expected


def test_paper_schedule():
    config = make_train_config("dc-cbam-fl", "paper")
    rates = [compute_learning_rate(config, fraction) for fraction in (0.005, 0.01, 1)]
    assert rates == pytest.approx([0.0005, 0.001, 0.0001], rel=0.03)


def test_cosine_schedule():
    config = make_train_config(learning_rate=1, final_rate=0.2, warmup=0)
    rates = [compute_learning_rate(config, fraction) for fraction in (0, 1 / 3, 0.5, 1)]
    assert rates == pytest.approx([1, 0.8, 0.6, 0.2])
