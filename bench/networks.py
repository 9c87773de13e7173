"""Seeded networks that no library here builds ready for use."""

import math
from typing import Any

import torch
from torch import nn


def unet3d(widths: tuple[int, ...] = (32, 32, 64, 128, 256), classes: int = 2) -> Any:
    """The layers of MONAI's BasicUNet, at its default widths."""

    def two_convolutions(before: int, width: int) -> list[Any]:
        return [
            layer
            for inputs in (before, width)
            for layer in (
                nn.Conv3d(inputs, width, 3, padding=1),
                nn.InstanceNorm3d(width, affine=True),
                nn.LeakyReLU(0.1),
            )
        ]

    def beside_its_input(*layers: Any) -> Any:
        inner = nn.Sequential(*layers)
        outer = nn.Sequential(inner)
        outer.forward = lambda x: torch.cat([x, inner(x)], dim=1)
        return outer

    def level(before: int, width: int, *deeper: int) -> list[Any]:
        if not deeper:
            return two_convolutions(before, width)
        up = nn.ConvTranspose3d(deeper[0], width, 2, stride=2)
        below = beside_its_input(nn.MaxPool3d(2), *level(width, *deeper), up)
        return [*two_convolutions(before, width), below, *two_convolutions(2 * width, width)]

    network = nn.Sequential(*level(1, *widths), nn.Conv3d(widths[0], classes, 1))
    for layer in network.modules():
        if isinstance(layer, nn.InstanceNorm3d):  # An engine could skip ones and zeros.
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.normal_(layer.bias, 0.2, 0.2)
    return network


def deberta_v3_small() -> Any:
    from transformers import DebertaV2Config, DebertaV2Model

    config = DebertaV2Config(
        vocab_size=128100,
        hidden_size=768,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        position_buckets=256,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
    )
    network = DebertaV2Model(config)
    # They start as ones and zeros, which the exporter would merge and an engine could skip.
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.detach().add_(torch.randn_like(parameter), alpha=0.02)
    return network


def seed_mask_rcnn_heads(network: Any, image: Any, candidates: int = 30) -> None:
    """Spreads the scores and the boxes, so that selection has the work that it has after training.

    In `image`, about `candidates` pairs of a proposal and a class then pass the threshold.
    """
    rpn, heads = network.rpn.head, network.roi_heads
    classifier = heads.box_predictor.cls_score
    spreads = {
        rpn.cls_logits: 2,
        rpn.bbox_pred: 0.2,
        classifier: 2,
        heads.box_predictor.bbox_pred: 1,
        heads.mask_predictor.mask_fcn_logits: 2,
    }

    def calibrate(layer: Any, inputs: Any, output: Any) -> Any:
        if layer not in spreads:  # Each level of the pyramid calls it, and the first decides.
            return output
        channels = output.transpose(0, 1).flatten(1)
        gain = spreads.pop(layer) / channels.std(dim=1)
        layer.weight.view(len(gain), -1).mul_(gain[:, None])
        layer.bias.sub_(channels.mean(dim=1)).mul_(gain)
        if layer is classifier:  # Class 0 is the background.
            cut = layer.forward(*inputs)[:, 1:].flatten().topk(candidates).values[-1]
            layer.weight[0] = 0
            layer.bias[0] = cut - math.log(heads.score_thresh)
        return layer.forward(*inputs)

    hooks = [layer.register_forward_hook(calibrate) for layer in spreads]
    with torch.no_grad():
        network([image])
    for hook in hooks:
        hook.remove()
