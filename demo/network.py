"""The detector: a small convolutional network with one anchor to each 8x8 cell."""

import torch
from torch import Tensor, nn

SIDE = 256
STRIDE = 8
REACH = 64  # The furthest that a box's edge can lie from its anchor, in pixels.


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(),
    )


def anchors() -> Tensor:
    """[2, anchors]: the x and y of each cell's centre, row by row."""
    centres = torch.arange(STRIDE / 2, SIDE, STRIDE)
    return torch.stack(torch.meshgrid(centres, centres, indexing="xy")).flatten(1)


class Detector(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            convolution(3, 16, stride=2),
            convolution(16, 16, stride=2),
            convolution(16, 32, stride=2),
            convolution(32, 32),
        )
        self.coarse = convolution(32, 64, stride=2)
        self.residual = nn.Sequential(convolution(64, 64), convolution(64, 64))
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.context = nn.Sequential(
            convolution(128, 64, size=1),
            convolution(64, 32),
            nn.Upsample(scale_factor=2),
        )
        self.neck = nn.Sequential(convolution(64, 48, size=1), convolution(48, 48))
        self.head = nn.Conv2d(48, 4 + classes, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias[4:], -4)  # Most anchors hold nothing.
        self.anchors = nn.Buffer(anchors()[None])

    def corners_and_logits(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Top left [n, 2, anchors], bottom right likewise, and logits [n, classes, anchors]."""
        fine = self.fine(images)
        coarse = self.coarse(fine)
        coarse = coarse + self.residual(coarse)
        context = self.context(torch.cat([coarse, self.pool(coarse)], dim=1))
        raw = self.head(self.neck(torch.cat([fine, context], dim=1))).flatten(2)
        before, after, logits = raw.split([2, 2, self.head.out_channels - 4], dim=1)
        return (
            self.anchors - REACH * before.sigmoid(),
            self.anchors + REACH * after.sigmoid(),
            logits,
        )

    def forward(self, images: Tensor) -> Tensor:
        """YOLOv8's layout, [n, 4 + classes, anchors]: centre and size in pixels, then scores."""
        start, end, logits = self.corners_and_logits(images)
        return torch.cat([(start + end) / 2, end - start, logits.sigmoid()], dim=1)
