"""torchvision's SSD300 on tfssd's starting weights and data. Runs in the peers' environment.

python -m benchmarks.peers.torchvision_ssd DATA --minutes 60 --out DIRECTORY
"""

import argparse
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision.io import ImageReadMode, decode_image
from torchvision.models.detection import ssd300_vgg16

from tfssd.config.model_config import ModelConfig
from tfssd.config.presets import make_train_config
from tfssd.data.examples import TrainingExamples
from tfssd.data.loader import load_dataset
from tfssd.data.splits import samples_in, with_splits
from tfssd.process import configure_process
from tfssd.training.lr_schedule import compute_learning_rate
from tfssd.utils.file_io import write_csv, write_json

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def build_ssd(classes: int, pretrained: bool = True, **options: Any) -> Any:
    """Build on ImageNet weights, conv6 and conv7 included, with their input normalization."""
    model = ssd300_vgg16(
        weights_backbone=None,
        num_classes=classes + 1,
        image_mean=MEAN,
        image_std=STD,
        **options,
    )
    if not pretrained:
        return model
    tensors = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    numbers = sorted({int(key.split(".")[1]) for key in tensors if key.startswith("features")})
    names = [*(f"features.{n}" for n in numbers), "pre_logits.fc1", "pre_logits.fc2"]
    convs = (layer for layer in model.backbone.modules() if isinstance(layer, torch.nn.Conv2d))
    for name, conv in zip(names, convs, strict=False):
        weight, bias = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
        if name.startswith("pre_logits"):
            weight = weight[::4, :, ::3, ::3] if name.endswith("1") else weight[::4, ::4]
            bias = bias[::4]
        conv.load_state_dict({"weight": weight, "bias": bias})
    return model


class Trainer:
    """The `ssd` variant's `cpu` preset: its batches, rates, clipping and frozen stages."""

    def __init__(self, data: str, device: str = "cpu", **overrides: Any) -> None:
        self.config = config = make_train_config("ssd", "cpu", **overrides)
        self._device, is_bfloat16 = device, config.precision == "mixed_bfloat16"
        self._precision = torch.autocast(device, torch.bfloat16, enabled=is_bfloat16)
        self.dataset = with_splits(load_dataset(data))
        # torchvision cannot learn from an image with no objects.
        samples = [sample for sample in samples_in(self.dataset, "train") if len(sample.labels)]
        self._examples = TrainingExamples(
            samples, config, ModelConfig(classes=self.dataset.classes, input_size=300)
        )
        torch.manual_seed(config.seed)
        self.model = build_ssd(len(self.dataset.classes), config.weights != "random")
        self.model.to(device).train()
        convs = [m for m in self.model.backbone.modules() if isinstance(m, torch.nn.Conv2d)]
        for conv in convs[: (0, 2, 4, 7, 10, 13)[config.frozen_stages]]:
            conv.requires_grad_(False)
        pretrained = {id(weight) for conv in convs[:15] for weight in conv.parameters()}
        heads = self.model.head.children()
        first_head = {id(weight) for head in heads for weight in head.module_list[0].parameters()}
        first_head.add(id(self.model.backbone.scale_weight))
        factors = dict.fromkeys(pretrained, config.backbone_rate) | dict.fromkeys(first_head, 1)
        weights_by_options = defaultdict(
            list
        )  # few groups, so that a GPU updates many weights at once
        for weight in self.model.parameters():
            if weight.requires_grad:
                weights_by_options[
                    factors.get(id(weight), config.deep_rate), weight.ndim > 1
                ].append(weight)
        groups = [
            {"params": weights, "factor": factor, "weight_decay": config.weight_decay * kernels}
            for (factor, kernels), weights in weights_by_options.items()
        ]
        self._optimizer = torch.optim.SGD(groups, momentum=config.momentum)

    def batch(self, step: int) -> tuple[list[Any], list[dict[str, Any]]]:
        size = self.config.batch_size
        pixels, padded = self._examples.make_batch(range(step * size, (step + 1) * size))
        arrays = pixels, padded["boxes"], padded["labels"]
        images, boxes, labels = (torch.from_numpy(array).to(self._device) for array in arrays)
        targets = [
            {"boxes": xyxy[classes >= 0], "labels": classes[classes >= 0].long() + 1}
            for xyxy, classes in zip(boxes, labels, strict=True)
        ]
        return list(images.permute(0, 3, 1, 2) / 255), targets

    def step(self, batch: tuple[list[Any], list[dict[str, Any]]], rate: float) -> float:
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        self._optimizer.zero_grad()
        with self._precision:
            loss = sum(self.model(*batch).values())
        loss.backward()
        if self.config.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip_norm)
        self._optimizer.step()
        return loss.item()


@torch.inference_mode()
def detect(model: Any, image: str) -> dict[str, Any]:
    return model([decode_image(image, ImageReadMode.RGB) / 255])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Train, and write a log, weights and detections.")
    parser.add_argument("data")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--learning-rate", type=float, default=make_train_config("ssd").learning_rate
    )
    parser.add_argument("--weights-only", action="store_true", help="skip the test detections")
    arguments = parser.parse_args()
    configure_process()  # the same large heap as ours
    trainer = Trainer(arguments.data, learning_rate=arguments.learning_rate)
    start, log = time.monotonic(), []
    trainer.model.to(memory_format=torch.channels_last)
    while (fraction := (time.monotonic() - start) / 60 / arguments.minutes) < 1:
        loss = trainer.step(
            trainer.batch(len(log)), compute_learning_rate(trainer.config, fraction)
        )
        log.append([len(log) + 1, round(time.monotonic() - start, 2), round(loss, 4)])
        print(f"step {len(log)}: loss {loss:.3f}", file=sys.stderr)
    write_csv(arguments.out / "torchvision.csv", ("step", "seconds", "loss"), log)
    torch.save(trainer.model.state_dict(), arguments.out / "torchvision.pt")
    if arguments.weights_only:
        return
    rows, classes = [], trainer.dataset.classes
    for sample in samples_in(trainer.dataset, "test"):
        outputs = {k: v.tolist() for k, v in detect(trainer.model.eval(), str(sample.path)).items()}
        rows += (
            {"image": sample.id, "label": classes[label - 1], "score": score, "box": box}
            for label, score, box in zip(
                outputs["labels"], outputs["scores"], outputs["boxes"], strict=True
            )
        )
    write_json(arguments.out / "torchvision.json", rows)


if __name__ == "__main__":
    main()
