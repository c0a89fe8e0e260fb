"""The paper's model: SSD300 with focal loss and DC-CBAM."""

from experiments.ablation import main

main("dc-cbam-fl")
