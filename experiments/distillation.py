"""Train a `fast` model on a teacher's outputs for each augmented crop, beside the labels."""

from pathlib import Path
from typing import Any, ClassVar

import keras
from keras import ops

import tfssd
from tfssd.modeling.architectures.fast import GIOU_WEIGHT
from tfssd.modeling.detection_model import DetectionModel, Targets
from tfssd.modeling.losses import LossSums, compute_giou, compute_quality_focal_loss
from tfssd.storage.model_files import save_model
from tfssd.storage.run_directory import RunDirectory
from tfssd.structures.dataset import Dataset
from tfssd.utils.types import Tensor

TEACHER_CLASS_WEIGHT, TEACHER_BOX_WEIGHT = 2.0, 0.5


@keras.saving.register_keras_serializable("experiments")
class StudentModel(DetectionModel):
    teacher: ClassVar[keras.Model]  # on the class, so that Keras neither trains nor saves it

    def compute_objective(self, images: Tensor, targets: Targets) -> tuple[Tensor, LossSums]:
        outputs = self.teacher(ops.cast(images, "float32"), training=False)
        teacher_targets = {f"teacher_{key}": outputs[key] for key in ("boxes", "scores")}
        return super().compute_objective(images, {**targets, **teacher_targets})

    def compute_loss_sums(self, targets: Targets, outputs: Targets) -> LossSums:
        sums, scores = super().compute_loss_sums(targets, outputs), targets["teacher_scores"]
        class_loss = ops.sum(compute_quality_focal_loss(outputs["logits"], scores))
        giou = compute_giou(outputs["boxes"], targets["teacher_boxes"])
        # Squared, so that the many background anchors do not outweigh the objects.
        box_loss = GIOU_WEIGHT * ops.sum(ops.square(ops.max(scores, axis=-1)) * (1 - giou))
        return sums._replace(
            box_loss=sums.box_loss + TEACHER_BOX_WEIGHT * box_loss,
            class_loss=sums.class_loss + TEACHER_CLASS_WEIGHT * class_loss,
        )


def train_student(dataset: Dataset, out: Path, teacher: Path, **settings: Any) -> Path:
    StudentModel.teacher = tfssd.load_model(teacher)
    model = tfssd.build_model(dataset.classes, "fast", **settings)
    student = StudentModel(model.input, model.output, name=model.name)
    run = RunDirectory(tfssd.train(dataset, out, model=student, resume=True, **settings))
    for path in (run.best, run.last):  # so that they load without this module
        model = tfssd.load_model(path)
        save_model(DetectionModel(model.input, model.output, name=model.name), path)
    return run.path
