"""Time tfssd and its peers in alternation. docs/performance.md describes the peers' setup."""

import argparse
from pathlib import Path

from tfssd.process import configure_process
from tfssd.storage.model_paths import PRETRAINED_MODEL_PATH
from tfssd.utils.environment import collect_environment_info
from tfssd.utils.text_table import format_table

configure_process()

from benchmarks.suites import SUITES, BenchmarkContext  # noqa: E402

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="NWPU VHR-10")
parser.add_argument("--peer-python", required=True, type=Path, help="the peers' interpreter")
parser.add_argument("--ssd", type=Path, help="a trained dc-cbam-fl run, to time its detection")
parser.add_argument(
    "--fast",
    type=Path,
    default=PRETRAINED_MODEL_PATH,
    help="a `fast` run; default: the shipped one",
)
parser.add_argument(
    "--parts", nargs="+", choices=SUITES, default=[name for name in SUITES if name != "gpu"]
)
parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="caches exports")
parser.add_argument("--peer-minutes", type=float, default=3, help="to train torchvision's weights")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--scale", type=float, default=1, help="for the directory and scene parts")
parser.add_argument("--train-minutes", type=float, help="default: the default schedule")
arguments = parser.parse_args()

arguments.work.mkdir(parents=True, exist_ok=True)
context = BenchmarkContext(
    data=arguments.data.resolve(),
    peer_python=str(arguments.peer_python.absolute()),
    work_directory=arguments.work.resolve(),
    ssd=arguments.ssd and arguments.ssd.resolve(),
    fast=arguments.fast.resolve(),
    peer_minutes=arguments.peer_minutes,
    rounds=arguments.rounds,
    scale=arguments.scale,
    train_minutes=arguments.train_minutes,
)
print(", ".join(f"{name} {value}" for name, value in collect_environment_info().items()))
for name in arguments.parts:
    table = SUITES[name](context)
    columns = list(next(iter(table.values())))
    rows = [[row, *metrics.values()] for row, metrics in table.items()]
    print(f"\n{SUITES[name].__doc__}\n\n{format_table(['', *columns], rows)}", flush=True)
