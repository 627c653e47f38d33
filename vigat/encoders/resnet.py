"""ResNet-18 up to its third stage, from timm's weights. Importing timm takes longer than a short recording does."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

IMAGENET_NORMALIZATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
STAGE_WIDTHS = (64, 128, 256)


class BasicBlock(nn.Module):
    """Two convolutions and a shortcut. A block that changes the width also halves the resolution."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        stride = width // input_width
        self.conv1 = nn.Conv2d(input_width, width, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(input_width, width, 1, stride, bias=False), nn.BatchNorm2d(width)])

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(inputs)).relu_()
        return self.bn2(self.conv2(hidden)).add_(self.downsample(inputs)).relu_()


class TruncatedResNet18(nn.Module):
    """Its attribute names are the keys of timm's weights, and its output is a list, as with timm's `features_only`."""

    def __init__(self, weights_path: Path) -> None:
        super().__init__()
        first_width, second_width, third_width = STAGE_WIDTHS
        self.conv1 = nn.Conv2d(3, first_width, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(first_width)
        self.layer1 = nn.Sequential(BasicBlock(first_width, first_width), BasicBlock(first_width, first_width))
        self.layer2 = nn.Sequential(BasicBlock(first_width, second_width), BasicBlock(second_width, second_width))
        self.layer3 = nn.Sequential(BasicBlock(second_width, third_width), BasicBlock(third_width, third_width))
        state_dict = load_file(weights_path)
        self.load_state_dict({key: value for key, value in state_dict.items() if not key.startswith(("layer4", "fc"))})

    def forward(self, pixels: Tensor) -> list[Tensor]:
        hidden = functional.max_pool2d(self.bn1(self.conv1(pixels)).relu_(), 3, 2, padding=1)
        return [self.layer3(self.layer2(self.layer1(hidden)))]
