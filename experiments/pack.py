"""Pack the ablation's inputs for an offline GPU host: half-precision weights and small images."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from tfssd.data.convert import convert_dataset
from tfssd.data.loader import load_dataset
from tfssd.data.splits import with_splits
from tfssd.imaging.loader import open_image
from tfssd.process import configure_process
from tfssd.utils.file_io import list_files

MAX_IMAGE_SIZE = 560  # the network sees 300, or 540 at the paper preset's closest zoom


def pack_images(data: Path, out: Path) -> None:
    dataset = with_splits(load_dataset(data))
    held_out_ids = {*dataset.splits["val"], *dataset.splits["test"]}
    samples = [
        sample for sample in dataset.samples if len(sample.labels) or sample.id in held_out_ids
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        resized = []
        for sample in samples:
            image = Image.fromarray(open_image(sample.path).read_overview(MAX_IMAGE_SIZE))
            path = Path(temporary_directory, sample.id).with_suffix(".jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path, quality=88)
            boxes = sample.boxes * np.tile(np.divide(image.size, sample.size), 2)
            resized.append(
                replace(sample, path=path, width=image.width, height=image.height, boxes=boxes)
            )
        kept_ids = {sample.id for sample in resized}
        splits = {
            name: [sample_id for sample_id in ids if sample_id in kept_ids]
            for name, ids in dataset.splits.items()
        }
        convert_dataset(replace(dataset, samples=tuple(resized), splits=splits), "voc", out)


def pack_weights(path: Path) -> None:
    from tfssd.modeling.backbones.vgg16 import VGG16

    tensors = VGG16.pretrained.read_tensors()
    save_file({key: tensor.astype(np.float16) for key, tensor in tensors.items()}, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    configure_process()
    pack_images(arguments.data, arguments.out / "data")
    pack_weights(weights := arguments.out / "vgg16.safetensors")
    for name, files in (("data", list_files(arguments.out / "data")), (weights.name, [weights])):
        print(f"{name}: {sum(file.stat().st_size for file in files) / 2**20:.1f} MiB")
