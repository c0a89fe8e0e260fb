"""Writes tfa_focal.json. Needs `tensorflow==2.15.1` and `tensorflow-addons`."""

import json
from pathlib import Path

import numpy as np
import tensorflow_addons as tfa

rng = np.random.default_rng(0)
logits = (4 * rng.standard_normal((12, 3))).round(3).astype(np.float32)
labels = rng.integers(-1, 3, 12)  # -1 is background
targets = (labels[:, None] == np.arange(3)).astype(np.float32)
cases = []
for alpha, gamma in ((0.4, 3.0), (0.25, 2.0)):
    loss = tfa.losses.SigmoidFocalCrossEntropy(from_logits=True, alpha=alpha, gamma=gamma)
    cases.append({"alpha": alpha, "gamma": gamma, "losses": loss(targets, logits).numpy().tolist()})
values = {"tfa": tfa.__version__, "logits": logits.tolist(), "labels": labels.tolist()}
Path(__file__).with_name("tfa_focal.json").write_text(json.dumps(values | {"cases": cases}) + "\n")
