"""Loss terms per anchor. Labels are class indices, with -1 for background."""

from typing import NamedTuple

import keras
from keras import ops

from tfssd.modeling.matchers import compute_intersection_and_union
from tfssd.utils.types import Tensor

NEGATIVES_PER_POSITIVE = 3


class LossSums(NamedTuple):
    """Unnormalized losses, which can be added over micro-batches and replicas."""

    box_loss: Tensor
    class_loss: Tensor
    positive_count: Tensor

    @property
    def normalizer(self) -> Tensor:
        return ops.maximum(self.positive_count, 1.0)


def compute_smooth_l1_loss(offsets: Tensor, targets: Tensor) -> Tensor:
    return keras.losses.huber(targets, offsets) * offsets.shape[-1]  # Keras averages the last axis


def compute_softmax_focal_loss(
    logits: Tensor, labels: Tensor, alpha: float, gamma: float
) -> Tensor:
    """FL = -αt (1 - pt)^γ log pt, with αt = α for objects and 1 - α for background."""
    # Keras's categorical focal loss clips pt, which removes the gradient of the worst errors.
    log_pt = _compute_log_pt(logits, labels)
    modulation = ops.power(ops.maximum(1 - ops.exp(log_pt), 1e-9), gamma)
    return -ops.where(labels >= 0, alpha, 1 - alpha) * modulation * log_pt


def compute_sigmoid_focal_loss(
    logits: Tensor, labels: Tensor, alpha: float, gamma: float
) -> Tensor:
    """Focal loss with one sigmoid per class, as in TensorFlow Addons."""
    class_count = logits.shape[-1]
    return class_count * keras.losses.binary_focal_crossentropy(
        ops.one_hot(labels, class_count),
        logits,
        apply_class_balancing=True,
        alpha=alpha,
        gamma=gamma,
        from_logits=True,
    )


def compute_quality_focal_loss(logits: Tensor, target_scores: Tensor) -> Tensor:
    """Focal loss for continuous targets (Li et al., 2020). Keras's assumes targets of 0 or 1."""
    cross_entropy = ops.softplus(logits) - logits * target_scores
    return ops.sum(ops.square(target_scores - ops.sigmoid(logits)) * cross_entropy, axis=-1)


def compute_hard_negative_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Softmax loss on the positives and on each image's hardest negatives; 0 elsewhere."""
    losses, is_positive = -_compute_log_pt(logits, labels), labels >= 0
    negative_losses = ops.where(is_positive, -1.0, ops.stop_gradient(losses))
    ranks = ops.argsort(ops.argsort(-negative_losses, axis=1), axis=1)
    positive_counts = ops.sum(ops.cast(is_positive, "int32"), axis=1, keepdims=True)
    return ops.where(is_positive | (ranks < NEGATIVES_PER_POSITIVE * positive_counts), losses, 0.0)


def compute_giou(first: Tensor, second: Tensor) -> Tensor:
    intersection, union = compute_intersection_and_union(first, second)
    hull_minimum = ops.minimum(first[..., :2], second[..., :2])
    hull_sizes = ops.maximum(first[..., 2:], second[..., 2:]) - hull_minimum
    return intersection / union - 1 + union / (hull_sizes[..., 0] * hull_sizes[..., 1] + 1e-9)


def _compute_log_pt(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the log probability of the true class. Logit 0 is background."""
    return ops.sum(ops.log_softmax(logits) * ops.one_hot(labels + 1, logits.shape[-1]), axis=-1)
