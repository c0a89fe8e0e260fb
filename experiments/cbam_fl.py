"""SSD300 with focal loss and CBAM."""

from experiments.ablation import main

main("cbam-fl")
