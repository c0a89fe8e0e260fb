"""The allowlist of the fast CPU path: the layer sequences that its kernels compute exactly."""

from dataclasses import dataclass, replace

from keras import activations, layers

from tfssd.cpu.convolution import Convolution
from tfssd.cpu.im2col import Im2colConvolution
from tfssd.cpu.winograd import WinogradConvolution
from tfssd.modeling.graph_rewrite import Call
from tfssd.utils.types import Tensor

MIN_WINOGRAD_CHANNELS = 32  # fewer input channels leave most SIMD lanes of the transforms unused


@dataclass(frozen=True)
class Chain:
    """Consecutive layers that one kernel computes.

    Either [zero padding], convolution, [inference batch norm], [ReLU], [2×2 max pool];
    or batch norm on batch statistics, [ReLU].
    """

    inputs: Tensor
    members: tuple[layers.Layer, ...] = ()
    padding: int = 0
    conv: layers.Conv2D | None = None
    norm: layers.BatchNormalization | None = None
    relu: bool = False
    pool: bool = False

    def select_algorithm(self) -> Convolution:
        assert self.conv is not None
        if _supports_winograd(self.conv):
            dilation = self.conv.dilation_rate[0]
            return WinogradConvolution(relu=self.relu, dilation=dilation, pool=self.pool)
        kernel_size = self.conv.kernel_size[0]
        return Im2colConvolution(
            relu=self.relu,
            kernel_size=kernel_size,
            stride=self.conv.strides[0],
            padding=kernel_size // 2 if self.conv.padding == "same" else self.padding,
        )


def match_chain(
    call: Call, previous: Chain | None, *, training: bool, needs_gradient: bool
) -> Chain | None:
    """Return the chain that ends with `call`, or None to leave the call to Keras.

    `previous` is the chain that computes the input of `call`, if no other call reads that tensor.
    """
    layer, empty = call.operation, Chain(call.arguments[0])
    if call.is_plain(layers.ZeroPadding2D):
        sizes = {*layer.padding[0], *layer.padding[1]}
        chain = replace(empty, padding=sizes.pop()) if len(sizes) == 1 else None
    elif _is_supported_conv(call):
        if not (previous and _absorbs_padding(layer, previous)):
            previous = empty
        chain = replace(previous, conv=layer, relu=layer.activation is activations.relu)
    elif _is_supported_norm(call) and training and layer.trainable:
        chain = replace(empty, norm=layer)
    elif previous and (previous.conv or previous.norm):
        chain = _extend_chain(previous, call, needs_gradient)
    else:
        chain = None
    return replace(chain, members=(*chain.members, layer)) if chain else None


def _extend_chain(chain: Chain, call: Call, needs_gradient: bool) -> Chain | None:
    layer = call.operation
    if call.is_relu():
        return replace(chain, relu=True)
    if chain.conv is None or chain.pool:
        return None
    if _is_supported_norm(call) and not (needs_gradient or chain.norm or chain.relu):
        return replace(chain, norm=layer)
    if (
        call.is_plain(layers.MaxPooling2D)
        and (layer.pool_size, layer.strides, layer.padding) == ((2, 2), (2, 2), "same")
        and _supports_winograd(chain.conv)
        and chain.conv.dilation_rate == (1, 1)
    ):
        return replace(chain, pool=True)
    return None


def _is_supported_conv(call: Call) -> bool:
    if not call.is_plain(layers.Conv2D):
        return False
    conv = call.operation
    pairs = conv.kernel_size, conv.strides, conv.dilation_rate
    if any(vertical != horizontal for vertical, horizontal in pairs):
        return False
    kernel_size, stride, dilation = (pair[0] for pair in pairs)
    # "same" pads asymmetrically for an even kernel, and by the input size for a stride above 1.
    is_symmetric = kernel_size == 1 or (kernel_size % 2 == 1 and stride == 1)
    return (
        conv.groups == 1
        and not conv.lora_enabled
        and conv.activation in (activations.linear, activations.relu)
        and (conv.padding == "valid" or is_symmetric)
        and (dilation == 1 or _supports_winograd(conv))
    )


def _absorbs_padding(conv: layers.Conv2D, chain: Chain) -> bool:
    """The im2col kernel requires that every patch contains at least one input pixel."""
    is_padding_only = chain.conv is None and chain.norm is None
    return is_padding_only and conv.padding == "valid" and chain.padding < conv.kernel_size[0]


def _is_supported_norm(call: Call) -> bool:
    norm = call.operation
    return (
        call.is_plain(layers.BatchNormalization)
        and norm.axis in (-1, 3)
        and norm.scale
        and norm.center
        and not (norm.renorm or norm.synchronized)
    )


def _supports_winograd(conv: layers.Conv2D) -> bool:
    if (conv.kernel_size, conv.strides, conv.padding) != ((3, 3), (1, 1), "same"):
        return False
    return conv.kernel.shape[2] >= MIN_WINOGRAD_CHANNELS or conv.dilation_rate != (1, 1)
