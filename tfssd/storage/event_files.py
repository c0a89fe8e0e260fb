"""TensorBoard event files, written without TensorFlow so that JAX runs have them too."""

import io
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tfssd.utils.types import Array


class EventWriter:
    """Buffers events until `flush`, so that a resumed run does not log a step twice."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._events = [Event(wall_time=time.time(), file_version="brain.Event:2")]

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._add(step, [Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items()])

    def add_images(self, step: int, tag: str, images: Sequence[Array]) -> None:
        values = []
        for index, pixels in enumerate(images):
            Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG")
            height, width, _ = pixels.shape
            image = Summary.Image(
                height=height, width=width, colorspace=3, encoded_image_string=encoded.getvalue()
            )
            values.append(Summary.Value(tag=f"{tag}/{index}", image=image))
        self._add(step, values)

    def flush(self) -> None:
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab") as file:
            writer = RecordWriter(file)
            for event in self._events:
                writer.write(event.SerializeToString())
        self._events.clear()

    def _add(self, step: int, values: list[Summary.Value]) -> None:
        self._events.append(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))
