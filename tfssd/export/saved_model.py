"""A SavedModel that needs only TensorFlow: it includes resizing and NMS."""

from pathlib import Path

import keras
import tensorflow as tf

from tfssd.constants import PAD_VALUE
from tfssd.export.photo_decoding import decode_photo
from tfssd.export.rotated_nms import apply_rotated_nms
from tfssd.imaging.source import AREA_RESAMPLING_RATIO
from tfssd.inference.postprocessing import (
    MAX_WEAK_POLYGON_RANK,
    NMS_IOU_THRESHOLD,
    VOTING_SCORE_THRESHOLD,
    WEAK_POLYGON_SCORE,
)
from tfssd.inference.runtimes.tensorflow_runtime import make_inference_function
from tfssd.modeling.layers.detection_decoder import get_model_config
from tfssd.modeling.matchers import compute_intersection_and_union
from tfssd.modeling.rotated_boxes import get_hulls
from tfssd.utils.types import Tensor

IMAGES_SPEC = tf.TensorSpec((None, None, None, 3), tf.uint8, name="images")
ENCODED_IMAGES_SPEC = tf.TensorSpec((None,), tf.string, name="images")
DETECTION_DTYPES = tf.float32, tf.float32, tf.int32, tf.int32  # boxes, scores, labels and count


def write_saved_model(model: keras.Model, directory: Path) -> None:
    pipeline, module = _DetectionPipeline(model), tf.Module()
    module.weights = [weight.value for weight in model.weights]
    module.description = tf.Variable(pipeline.model_config.to_json(), trainable=False)
    module.raw = pipeline.raw
    score = tf.TensorSpec((), tf.float32, name="score")
    module.detect = tf.function(
        pipeline.detect, input_signature=[IMAGES_SPEC, score], autograph=False
    )
    module.__call__ = tf.function(
        lambda images: module.detect(images, pipeline.model_config.score_threshold),
        input_signature=[IMAGES_SPEC],
        autograph=False,
    )
    module.detect_encoded = tf.function(
        pipeline.detect_encoded, input_signature=[ENCODED_IMAGES_SPEC, score], autograph=False
    )
    signatures = {"serving_default": module.__call__, "detect_encoded": module.detect_encoded}
    tf.saved_model.save(module, str(directory), signatures=signatures)


class _DetectionPipeline:
    def __init__(self, model: keras.Model) -> None:
        self.model_config = get_model_config(model)
        self.raw = make_inference_function(model, self.model_config.input_size)

    def detect(self, images: Tensor, score: Tensor) -> dict[str, Tensor]:
        """Return boxes [B, N, 4], and scores, labels and names [B, N], padded after count [B]."""
        return self._format_outputs(*self._detect_padded(images, score))

    def detect_encoded(self, images: Tensor, score: Tensor) -> dict[str, Tensor]:
        """As `detect`, for the contents of JPEG or PNG files of any sizes."""

        def detect_file(content: Tensor) -> tuple[Tensor, ...]:
            outputs = self._detect_padded(decode_photo(content)[None], score)
            return tuple(output[0] for output in outputs)

        outputs = tf.map_fn(
            detect_file, images, parallel_iterations=1, fn_output_signature=DETECTION_DTYPES
        )
        return self._format_outputs(*outputs)

    def _detect_padded(self, images: Tensor, score: Tensor) -> tuple[Tensor, ...]:
        size = tf.shape(images)[1:3]
        if input_size := self.model_config.input_size:
            network_size = tf.constant((input_size, input_size))
            inputs = tf.ensure_shape(
                _resize_images(images, network_size), (None, input_size, input_size, 3)
            )
        else:
            scaled = tf.round(tf.cast(size, tf.float64) * self.model_config.scale)
            network_size = tf.maximum(tf.cast(scaled, tf.int32), 1)
            inputs = _pad_images(
                _resize_images(images, network_size), self.model_config.size_divisor
            )
        raw = self.raw(tf.cast(inputs, tf.uint8))
        corner_count = self.model_config.box_size // 2
        network_extent, source_extent = (
            tf.cast(tf.tile(hw[::-1], [corner_count]), tf.float32) for hw in (network_size, size)
        )
        boxes, scores, labels, count = tf.map_fn(
            lambda pair: self._select_detections(pair[0], pair[1], score, network_extent),
            (raw["boxes"], raw["scores"]),
            fn_output_signature=DETECTION_DTYPES,
        )
        return boxes * (source_extent / network_extent), scores, labels, count

    def _format_outputs(
        self, boxes: Tensor, scores: Tensor, labels: Tensor, count: Tensor
    ) -> dict[str, Tensor]:
        max_count = tf.reduce_max(count)
        boxes = tf.ensure_shape(boxes[:, :max_count], (None, None, self.model_config.box_size))
        outputs = {
            "boxes": boxes,
            "scores": scores[:, :max_count],
            "labels": labels[:, :max_count],
            "names": tf.gather(["", *self.model_config.classes], labels[:, :max_count] + 1),
            "count": count,
        }
        if self.model_config.rotated:
            polygons = tf.reshape(boxes, (tf.size(count), max_count, 4, 2))
            outputs |= {"boxes": get_hulls(boxes), "polygons": polygons}
        return outputs

    def _select_detections(
        self, boxes: Tensor, scores: Tensor, threshold: Tensor, extent: Tensor
    ) -> tuple[Tensor, ...]:
        config, flat_scores = self.model_config, tf.reshape(scores, [-1])
        min_score = tf.minimum(threshold, VOTING_SCORE_THRESHOLD) if config.votes else threshold
        count = tf.math.count_nonzero(flat_scores >= min_score, dtype=tf.int32)
        if config.rotated:
            strong_count = tf.math.count_nonzero(flat_scores >= WEAK_POLYGON_SCORE, dtype=tf.int32)
            count = tf.minimum(count, tf.maximum(strong_count, MAX_WEAK_POLYGON_RANK))
        scores, indices = tf.math.top_k(flat_scores, tf.minimum(count, config.max_candidates))
        boxes = tf.gather(boxes, indices // len(config.classes))
        labels = indices % len(config.classes)
        if config.rotated:
            centers = (boxes[:, :2] + boxes[:, 4:6]) / 2
            is_valid = tf.reduce_all((centers >= 0) & (centers < extent[:2]), axis=1)
        else:
            boxes = tf.clip_by_value(boxes, 0, extent)
            is_valid = tf.reduce_all(boxes[:, 2:] > boxes[:, :2], axis=1)
        boxes, scores, labels = boxes[is_valid], scores[is_valid], labels[is_valid]
        is_reported = scores >= threshold  # a prefix of the rows
        kept_indices = self._apply_nms(boxes[is_reported], scores[is_reported], labels[is_reported])
        if config.votes:
            kept_boxes = _apply_box_voting(kept_indices, boxes, scores, labels)
        else:
            kept_boxes = tf.gather(boxes, kept_indices)
        padding = config.max_detections - tf.size(kept_indices)
        return (
            tf.pad(kept_boxes, [[0, padding], [0, 0]]),
            tf.pad(tf.gather(scores, kept_indices), [[0, padding]]),
            tf.pad(tf.gather(labels, kept_indices), [[0, padding]], constant_values=-1),
            tf.size(kept_indices),
        )

    def _apply_nms(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        limits = self.model_config.max_detections, NMS_IOU_THRESHOLD
        if self.model_config.rotated:
            return apply_rotated_nms(tf.reshape(boxes, (-1, 4, 2)), labels, *limits)
        # Offsetting each class's boxes makes one NMS call equal to NMS within each class.
        class_offsets = tf.cast(labels[:, None], tf.float32) * (tf.reduce_max(boxes) + 1)
        return tf.image.non_max_suppression(boxes + class_offsets, scores, *limits)


def _apply_box_voting(indices: Tensor, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    is_voter = scores > VOTING_SCORE_THRESHOLD
    voters, votes, voter_labels = (
        boxes[is_voter],
        scores[is_voter] - VOTING_SCORE_THRESHOLD,
        labels[is_voter],
    )

    def compute_voted_box(index: Tensor) -> Tensor:
        intersection, union = compute_intersection_and_union(boxes[index], voters)
        weights = (
            tf.where(
                voter_labels == labels[index],
                tf.nn.relu(intersection / union - NMS_IOU_THRESHOLD),
                0,
            )
            * votes
        )
        mean = tf.reduce_sum(weights[:, None] * voters, axis=0) / tf.reduce_sum(weights)
        return tf.where(is_voter[index], mean, boxes[index])

    return tf.map_fn(compute_voted_box, indices, fn_output_signature=tf.TensorSpec([4], tf.float32))


def _resize_images(images: Tensor, size: Tensor) -> Tensor:
    ratios = tf.shape(images)[1:3] / size
    resized = tf.cond(
        (tf.reduce_min(ratios) >= 1) & (tf.reduce_max(ratios) > AREA_RESAMPLING_RATIO),
        lambda: tf.image.resize(images, size, "area"),
        lambda: tf.image.resize(images, size, "bilinear"),
    )
    return tf.round(resized)


def _pad_images(images: Tensor, size_divisor: int) -> Tensor:
    bottom, right = tf.unstack(-tf.shape(images)[1:3] % size_divisor)
    return tf.pad(images - PAD_VALUE, [[0, 0], [0, bottom], [0, right], [0, 0]]) + PAD_VALUE
