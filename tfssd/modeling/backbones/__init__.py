"""The registry of backbones."""

from tfssd.modeling.backbones.base import Backbone
from tfssd.modeling.backbones.resnet18 import RESNET18
from tfssd.modeling.backbones.vgg16 import VGG16

BACKBONES: dict[str, Backbone] = {"vgg16": VGG16, "resnet18": RESNET18}
