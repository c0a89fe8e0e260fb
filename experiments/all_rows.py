"""Every row of the ablation, and its table."""

from experiments.ablation import ROWS, main

main(*ROWS)
