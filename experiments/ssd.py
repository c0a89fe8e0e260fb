"""The baseline: SSD300 with softmax loss and hard-negative mining."""

from experiments.ablation import main

main("ssd")
