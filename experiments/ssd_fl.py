"""SSD300 with focal loss."""

from experiments.ablation import main

main("ssd-fl")
