"""Exports the benchmark models to .cache/models, skipping those already there.

    pip install -r bench/requirements-export.txt
    python -m bench.export_models [MODEL ...]

The ResNets, the transformers but for DeBERTa, Kokoro and basic-pitch have trained weights. The
others are seeded.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bench import engines, export_trained, models, networks
from bench.models import Array

TORCHVISION_NAMES = {
    "mobilenetv2": "mobilenet_v2",
    "efficientnet-b0": "efficientnet_b0",
    "resnext50": "resnext50_32x4d",
    "regnet-y": "regnet_y_800mf",
    "densenet121": "densenet121",
    "mobilenetv3": "mobilenet_v3_large",
    "convnext-t": "convnext_tiny",
    "swin-t": "swin_t",
}


def seed_weights(network: nn.Module, inputs: Array) -> None:
    """Makes an untrained network carry a signal from its input to its output.

    As initialised, activations fade to nothing and any engine would pass any comparison.
    """
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.reset_running_stats()
            layer.momentum = None  # Take the batch's statistics as they are.
            # Centred activations make a deep random network chaotic: it amplifies rounding as no
            # trained one does. A positive bias keeps it nearer to linear.
            nn.init.uniform_(layer.weight, 0.4, 0.8)
            nn.init.normal_(layer.bias, 0.5, 0.2)
        elif isinstance(layer, nn.Linear) and not layer.weight.any():
            # RT-DETR's sampling offsets, attention weights and box heads start at zero.
            nn.init.normal_(layer.weight, std=0.5 * layer.in_features**-0.5)
    network.train()
    with torch.no_grad():
        network(torch.from_numpy(inputs))
    network.eval()


def separate_copies(network: nn.Module) -> None:
    """Gives each layer weights of its own, as training would.

    RT-DETR's decoder layers start as copies of one. The exporter merges equal weights, and then the
    products that have become equal, so the model would do less work than a trained one.
    """
    seen = set()
    for parameter in network.parameters():
        values = parameter.detach().view(-1)
        fingerprint = hash(values.numpy().tobytes())
        if fingerprint in seen and parameter.ndim > 1:
            values.copy_(values[torch.randperm(len(values))])
        elif fingerprint in seen:
            values.add_(torch.randn_like(values), alpha=0.02)
        seen.add(fingerprint)


def seed_class_scores(branches: Iterable[nn.Sequential]) -> None:
    """Spreads YOLO's scores, which start near 1e-5 everywhere, so that some count as detections."""
    for *_, last in branches:
        assert isinstance(last, nn.Conv2d) and last.bias is not None
        nn.init.normal_(last.weight, std=2 * last.in_channels**-0.5)
        nn.init.constant_(last.bias, -5)


def export_detector(name: str, folder: Path) -> Path:
    # Read at import: no network, no pip, and the user's own settings left alone.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder))
    import ultralytics

    single, batch = models.split_batch(name)
    _, side = models.PICTURE_INPUTS[single]
    architecture = single.removesuffix("-dynamic").removesuffix("-nms")
    is_yolo = name.startswith("yolo")
    detector = (ultralytics.YOLO if is_yolo else ultralytics.RTDETR)(f"{architecture}.yaml")
    if is_yolo:
        seed_class_scores(detector.model.model[-1].cv3)
    seed_weights(detector.model, models.pictures(4, side, models.CALIBRATION_SEED))
    if not is_yolo:
        separate_copies(detector.model)
    detector.model.pt_path = str(folder / f"{name}.pt")  # The export is written beside this.
    settings = {"imgsz": side, "batch": batch, "dynamic": single.endswith("-dynamic")}
    if single in models.END_TO_END:
        settings["nms"] = True
    return Path(detector.export(format="onnx", device="cpu", **settings))


def export_network(network: nn.Module, name: str, folder: Path) -> Path:
    """Exports by TorchScript, or by torch.export if the name says so. Text has dynamic shapes."""
    file = folder / f"{name}.onnx"
    is_text = "input_ids" in models.feeds(name)
    # An axis traced at size 1, or a mask without padding, would be taken as always so.
    feeds = models.sentences(name, [128, 100]) if is_text else models.feeds(name)
    output = "last_hidden_state" if is_text else "logits"
    axes = {0: "batch_size", 1: "sequence_length"}
    dynamo = name.endswith("-dynamo")
    torch.onnx.export(
        network.eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        file,
        input_names=list(feeds),
        output_names=[output],
        dynamo=dynamo,
        opset_version=None if dynamo else 17,
        dynamic_shapes=dict.fromkeys(feeds, axes) if is_text and dynamo else None,
        dynamic_axes=dict.fromkeys([*feeds, output], axes) if is_text and not dynamo else None,
        external_data=False,
    )
    return file


def export_resnet(name: str, folder: Path) -> Path:
    import timm

    architecture, _, _ = name.partition("-")
    network = timm.create_model(f"{architecture}.a1_in1k", pretrained=True)
    return export_network(network, name, folder)


def export_seeded_classifier(name: str, folder: Path) -> Path:
    from torchvision.models import get_model

    # ConvNeXt's blocks start all but switched off.
    settings = {"layer_scale": 0.5} if name == "convnext-t" else {}
    network = get_model(TORCHVISION_NAMES[name], **settings)
    seed_weights(network, models.pictures(16, 224, models.CALIBRATION_SEED))
    return export_network(network, name, folder)


def export_vit(name: str, folder: Path) -> Path:
    from transformers import ViTForImageClassification

    network = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return export_network(network, name, folder)


def export_distilbert(name: str, folder: Path) -> Path:
    from transformers import DistilBertModel

    network = DistilBertModel.from_pretrained("distilbert/distilbert-base-uncased")
    return export_network(network, name, folder)


def download_minilm(name: str, folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Path(shutil.copyfile(published, folder / f"{name}.onnx"))


def export_unet(name: str, folder: Path) -> Path:
    return export_network(networks.unet3d(), name, folder)


def export_video_classifier(name: str, folder: Path) -> Path:
    from torchvision.models.video import r2plus1d_18

    network = r2plus1d_18()
    seed_weights(network, models.volumes(2, 3, 8, 112, models.CALIBRATION_SEED))
    return export_network(network, name, folder)


def export_mask_rcnn(name: str, folder: Path) -> Path:
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    (image,) = map(torch.from_numpy, models.feeds(name, models.CALIBRATION_SEED).values())
    side = image.shape[-1]
    network = maskrcnn_resnet50_fpn(weights_backbone=None, min_size=side)
    pictures = torch.from_numpy(models.pictures(2, side, models.CALIBRATION_SEED))
    seed_weights(network.backbone, network.transform.normalize(pictures).numpy())
    networks.seed_mask_rcnn_heads(network.eval(), image)

    outputs = ["boxes", "labels", "scores", "masks"]
    file = folder / f"{name}.onnx"
    torch.onnx.export(
        network,
        ([image],),
        file,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes={output: {0: "detections"} for output in outputs},
        dynamo=False,
        opset_version=17,
    )
    return file


def export_deberta(name: str, folder: Path) -> Path:
    return export_network(networks.deberta_v3_small(), name, folder)


def download_kokoro(name: str, folder: Path) -> Path:
    file = folder / f"{name}.onnx"
    export_trained.from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", file)
    return file


def download_basic_pitch(name: str, folder: Path) -> Path:
    file = folder / f"{name}.onnx"
    member = "basic_pitch/saved_models/icassp_2022/nmp.onnx"
    export_trained.from_package("basic-pitch==0.4.0", member, file)
    return file


EXPORTERS: dict[str, Callable[[str, Path], Path]] = {
    "yolov8n": export_detector,
    "yolov8s": export_detector,
    "yolo11n": export_detector,
    "rtdetr-l": export_detector,
    "resnet50": export_resnet,
    "vit-b16": export_vit,
    "minilm": download_minilm,
    "yolov8n-dynamic": export_detector,
    "yolov8n-nms": export_detector,
    "resnet18-320": export_resnet,
    "vit-b16-dynamo": export_vit,
    "distilbert": export_distilbert,
    "distilbert-dynamo": export_distilbert,
    "unet3d": export_unet,
    "mask-rcnn": export_mask_rcnn,
    "r2plus1d": export_video_classifier,
    "kokoro": download_kokoro,
    "basic-pitch": download_basic_pitch,
    "deberta": export_deberta,
    **dict.fromkeys(TORCHVISION_NAMES, export_seeded_classifier),
}


def check_responds(name: str, file: Path) -> None:
    """Raises unless the output is finite and another input changes nearly all of it."""
    run = engines.load("onnxruntime", file)
    first, second = (run(models.feeds(name, seed))[0] for seed in (0, 1))
    if not first.size:
        raise RuntimeError(f"{name} is degenerate: its output is empty")
    moved = np.mean(~np.isclose(first, np.resize(second, first.shape), rtol=1e-4, atol=0))
    if not np.isfinite(first).all() or moved < 0.8:
        raise RuntimeError(f"{name} is degenerate: another input moves {moved:.0%} of its output")


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the benchmark models.")
    parser.add_argument(
        "models", nargs="*", default=["all"], help="names, main, extra, all or varied"
    )
    names = models.select(parser.parse_args().models)

    models.CACHE.mkdir(parents=True, exist_ok=True)
    for name in names:
        target = models.CACHE / f"{name}.onnx"
        if target.exists():
            continue
        # Built aside, so that an interrupted export leaves nothing to be skipped next time.
        with tempfile.TemporaryDirectory(dir=models.CACHE) as folder:
            torch.manual_seed(0)
            file = EXPORTERS[models.split_batch(name)[0]](name, Path(folder))
            check_responds(name, file)
            file.replace(target)
        print(f"exported {target}")


if __name__ == "__main__":
    main()
