"""The trunks, and the classifier that puts an embedding and a head on any of them."""

from multiverse_jax.models.mobilenet import MobileNetV3Small, MobileNetV4ConvSmall
from multiverse_jax.models.plain import NetworkInNetwork, ScratchNet, SmallConvNet
from multiverse_jax.models.recursive import CompactNet, MicroNet, RecursiveConvNet, StridedNet
from multiverse_jax.models.resnet import ResNet18
from multiverse_jax.models.trunk import Trunk

TRUNKS: dict[str, type[Trunk]] = {
    "recursive": RecursiveConvNet,
    "compact": CompactNet,
    "micro": MicroNet,
    "strided": StridedNet,
    "nin": NetworkInNetwork,
    "scratch": ScratchNet,
    "small": SmallConvNet,
    "resnet18": ResNet18,
    "mobilenetv3_small": MobileNetV3Small,
    "mobilenetv4_conv_small": MobileNetV4ConvSmall,
}
