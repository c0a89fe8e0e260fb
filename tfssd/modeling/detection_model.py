"""A functional Keras model that owns its loss and its training step."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
from keras import ops

from tfssd.config.model_config import ModelConfig
from tfssd.config.registry import look_up
from tfssd.modeling.architectures import ARCHITECTURES
from tfssd.modeling.layers.detection_decoder import get_model_config
from tfssd.modeling.losses import LossSums
from tfssd.utils.types import Tensor

# "boxes" [B, G, 4], xyxy in input pixels, or [B, G, 8] corners for a rotated model, and
# "labels" [B, G], with -1 for padding.
type Targets = Mapping[str, Tensor]


@keras.saving.register_keras_serializable("tfssd")
class DetectionModel(keras.Model):
    """Maps RGB images in 0-255 to the outputs of its last layer, a `DetectionDecoder`.

    It is constructed like any functional model, from `inputs` and `outputs`. Training data are
    `(images, targets)` pairs, as `tfssd.build_tf_dataset` yields them.
    """

    @property
    def model_config(self) -> ModelConfig:
        return get_model_config(self)

    def compile(
        self,
        optimizer: keras.Optimizer | str = "rmsprop",
        *,
        micro_batch_count: int = 1,
        clip_norm: float | None = None,
        forward: Callable[..., Mapping[str, Tensor]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Configure `train_step`. The model needs no `loss` argument.

        Args:
            optimizer: Any Keras optimizer.
            micro_batch_count: The number of equal parts that each batch is computed in, to save
                memory. The update is that of the whole batch.
            clip_norm: The maximum global gradient norm. Unlike an optimizer's `global_clipnorm`,
                it applies after the replicas' gradients are summed.
            forward: A faster equivalent of the model over the same weights.
            **kwargs: Passed to `keras.Model.compile`.
        """
        super().compile(optimizer, **kwargs)
        self.micro_batch_count, self.clip_norm = micro_batch_count, clip_norm
        # In a partial, Keras neither tracks nor saves it as a sublayer.
        self._forward = partial(forward or self.__call__, training=True)
        if not hasattr(self, "box_loss_tracker"):
            self.box_loss_tracker = keras.metrics.Mean(name="box_loss")
            self.class_loss_tracker = keras.metrics.Mean(name="class_loss")

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if not config:
            return {}
        return config | {"micro_batch_count": self.micro_batch_count, "clip_norm": self.clip_norm}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def train_step(self, data: tuple[Tensor, Targets]) -> dict[str, Tensor]:
        """Update the weights on one replica's batch, and return the whole batch's losses."""
        gradients, sums = self._accumulate_gradients(*data)
        sums = _sum_over_replicas(sums)
        self.apply_gradients(gradients, sums, _sum_over_replicas)
        losses = normalize_losses(sums)
        for metric in self.metrics:
            if metric.name in losses:
                metric.update_state(losses[metric.name])
        return losses

    def compute_gradients(self, images: Tensor, targets: Targets) -> tuple[list[Tensor], LossSums]:
        """Return the gradients of one micro-batch's unnormalized loss."""
        import tensorflow as tf

        with tf.GradientTape() as tape:
            objective, sums = self.compute_objective(images, targets)
            objective = self.optimizer.scale_loss(objective)
        gradients = tape.gradient(objective, self.trainable_weights, unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, gradients)), sums

    def compute_objective(self, images: Tensor, targets: Targets) -> tuple[Tensor, LossSums]:
        """Run the forward pass, and return the scalar to differentiate with its terms."""
        sums = self.compute_loss_sums(targets, self._forward(ops.cast(images, "float32")))
        # Weighted so that the layers' own losses count once after the normalization.
        regularization = sum(map(ops.sum, self.losses)) * sums.positive_count
        return sums.box_loss + sums.class_loss + regularization, sums

    def apply_gradients(
        self,
        gradients: list[Tensor],
        sums: LossSums,
        sum_over_replicas: Callable[[list[Tensor]], list[Tensor]] = list,
    ) -> None:
        """Divide `gradients` by the whole batch's positives, clip them, and run the optimizer."""
        factor = 1 / sums.normalizer
        if self.clip_norm:
            squares = (ops.sum(ops.square(gradient)) for gradient in sum_over_replicas(gradients))
            norm = ops.sqrt(sum(squares)) * factor / self.optimizer.scale_loss(1.0)
            factor = factor * self.clip_norm / ops.maximum(norm, self.clip_norm)
        # The optimizer sums the gradients over the replicas.
        self.optimizer.apply([gradient * factor for gradient in gradients], self.trainable_weights)

    def compute_loss_sums(self, targets: Targets, outputs: Mapping[str, Tensor]) -> LossSums:
        """Return the architecture's losses. Override this method to train with another loss."""
        config = self.model_config
        architecture = look_up(ARCHITECTURES, config.architecture, "architecture")
        return architecture.compute_loss(outputs, targets["boxes"], targets["labels"], config)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """Return the normalized loss, for Keras's `evaluate` and for `fit` under JAX."""
        losses = normalize_losses(self.compute_loss_sums(y, y_pred))
        if self.compiled:
            self.box_loss_tracker.update_state(losses["box_loss"])
            self.class_loss_tracker.update_state(losses["class_loss"])
        return losses["loss"] + sum(map(ops.sum, self.losses))

    def _accumulate_gradients(
        self, images: Tensor, targets: Targets
    ) -> tuple[list[Tensor], LossSums]:
        import tensorflow as tf

        if self.micro_batch_count == 1:
            return self.compute_gradients(images, targets)
        micro_batches = tf.nest.map_structure(
            lambda tensor: tf.stack(tf.split(tensor, self.micro_batch_count)), (images, targets)
        )

        def add_micro_batch(index: Tensor, totals: Any) -> tuple[Tensor, Any]:
            micro_batch = tf.nest.map_structure(lambda tensor: tensor[index], micro_batches)
            results = self.compute_gradients(*micro_batch)
            return index + 1, tf.nest.map_structure(tf.add, totals, results)

        zero_gradients = [tf.zeros(weight.shape, weight.dtype) for weight in self.trainable_weights]
        return tf.while_loop(
            lambda index, _: index < self.micro_batch_count,
            add_micro_batch,
            (0, (zero_gradients, LossSums(*tf.unstack(tf.zeros(3))))),
            parallel_iterations=1,  # or several micro-batches' activations would be in memory
        )[1]


def normalize_losses(sums: LossSums) -> dict[str, Tensor]:
    box_loss, class_loss = sums.box_loss / sums.normalizer, sums.class_loss / sums.normalizer
    return {"loss": box_loss + class_loss, "box_loss": box_loss, "class_loss": class_loss}


def _sum_over_replicas(values: Any) -> Any:
    import tensorflow as tf

    # The identity gives each value this replica's device, which all_reduce reads.
    values = tf.nest.map_structure(tf.identity, values)
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


if keras.backend.backend() != "tensorflow":
    del DetectionModel.train_step  # `fit` then uses Keras's own step, with `compute_loss`
