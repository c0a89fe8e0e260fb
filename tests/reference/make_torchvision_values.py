"""Writes torchvision.npz. From the project's root, in the benchmarks' peer environment:

python -m tests.reference.make_torchvision_values
"""

from pathlib import Path

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.transforms.functional import normalize, to_tensor

from benchmarks.peers.torchvision_ssd import MEAN, STD, build_ssd
from tests.reference import inputs
from tfssd.modeling.anchors import (
    PAPER_ANCHOR_SIZES,
    SSD_ASPECT_RATIOS,
    SSD_MAP_SIZES,
    SSD_STRIDES,
    generate_ssd_anchors,
)

torch.set_grad_enabled(False)
ssd, values = build_ssd(inputs.CLASSES), {}
pixels = normalize(to_tensor(inputs.image()), MEAN, STD)[None]


def record_activations(name, activations):
    values[name] = inputs.sample(activations[0].permute(1, 2, 0).numpy())


conv4_3 = ssd.backbone.features(pixels)
record_activations("block4_conv3", conv4_3)
record_activations("block6_conv7", ssd.backbone.extra[0](conv4_3))

resnet = torchvision.models.resnet18().eval()
resnet.load_state_dict(load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")))
record_activations(
    "block4_1_relu", torch.nn.Sequential(*list(resnet.children())[:7])(pixels[..., :288, :288])
)

scales = [size / 300 for size in PAPER_ANCHOR_SIZES]
generator = DefaultBoxGenerator(SSD_ASPECT_RATIOS, scales=scales, steps=SSD_STRIDES, clip=False)
maps = [torch.zeros(1, 1, size, size) for size in SSD_MAP_SIZES]
values["priors"] = generator(ImageList(pixels, [(300, 300)]), maps)[0].numpy()[::7]

priors = torch.from_numpy(generate_ssd_anchors(PAPER_ANCHOR_SIZES))
offsets, logits = map(torch.from_numpy, inputs.predictions())
targets = [
    {
        "boxes": torch.tensor(boxes[labels >= 0]),
        "labels": torch.tensor(labels[labels >= 0]).long() + 1,
    }
    for boxes, labels in zip(*inputs.objects(), strict=True)
]
matches = [ssd.proposal_matcher(torchvision.ops.box_iou(t["boxes"], priors)) for t in targets]
outputs = {"bbox_regression": offsets, "cls_logits": logits}
losses = ssd.compute_loss(targets, outputs, [priors] * len(targets), matches)
is_positive = matches[0] >= 0
values |= {name: loss.numpy() for name, loss in losses.items()}
values["matches"] = torch.stack(matches).numpy().astype(np.int8)
values["encoded"] = ssd.box_coder.encode_single(
    targets[0]["boxes"][matches[0][is_positive]], priors[is_positive]
)
values["decoded"] = ssd.box_coder.decode_single(offsets[0], priors)[::7]
np.savez_compressed(Path(__file__).with_name("torchvision.npz"), **values)
