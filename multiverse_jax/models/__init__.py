"""The trunks, and the classifier that puts an embedding and a head on any of them."""

from multiverse_jax.models.compact import CompactNet
from multiverse_jax.models.micro import MicroNet
from multiverse_jax.models.mobilenet_v3 import MobileNetV3Small
from multiverse_jax.models.mobilenet_v4 import MobileNetV4ConvSmall
from multiverse_jax.models.nin import NetworkInNetwork
from multiverse_jax.models.recursive import RecursiveConvNet
from multiverse_jax.models.resnet import ResNet18
from multiverse_jax.models.scratch import ScratchNet
from multiverse_jax.models.small import SmallConvNet
from multiverse_jax.models.trunk import Trunk

TRUNKS: dict[str, type[Trunk]] = {
    "recursive": RecursiveConvNet,
    "compact": CompactNet,
    "micro": MicroNet,
    "nin": NetworkInNetwork,
    "scratch": ScratchNet,
    "small": SmallConvNet,
    "resnet18": ResNet18,
    "mobilenetv3_small": MobileNetV3Small,
    "mobilenetv4_conv_small": MobileNetV4ConvSmall,
}
