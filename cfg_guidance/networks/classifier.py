"""A small image classifier, whose features stand in for Inception's on data far from ImageNet."""

from torch import Tensor, nn

from cfg_guidance.diffusion.pixels import from_uint8

FEATURES = 64


class Classifier(nn.Module):
    def __init__(self, *, resolution: int, image_channels: int, num_classes: int):
        super().__init__()
        layers, width = _convolution(image_channels, 32, stride=1), 32
        while resolution > 4:
            wider = min(2 * width, 128)
            layers += _convolution(width, wider, stride=2)
            width, resolution = wider, (resolution + 1) // 2
        self.body = nn.Sequential(*layers, nn.Flatten(), nn.Linear(width * resolution**2, FEATURES), nn.ReLU())
        self.head = nn.Linear(FEATURES, num_classes)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 images → (features, logits)."""
        features = self.body(from_uint8(pixels))
        return features, self.head(features)


def _convolution(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
