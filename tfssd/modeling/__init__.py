"""The Keras model. Importing this package registers its classes with `keras.saving`."""

from tfssd.modeling import detection_model as detection_model
