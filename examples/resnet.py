"""Image classification with ResNet-18, channels last, with each batch norm folded into its convolution.

python examples/resnet.py cat.jpg
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from checkpoint import Checkpoint
from command import Backend, Model, Precision, run
from PIL import Image, ImageOps

import rawkern as rk

# ImageNet models expect the middle EDGE² of a picture whose shorter side is SIDE, with each colour scaled.
SIDE, EDGE, MEAN, SPREAD = 256, 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@rk.fuse
def fold(filters: Any, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
    gain = scale / np.sqrt(variance + 1e-5)
    return filters * gain[:, None, None, None], shift - mean * gain


@rk.fuse
def block(x: Any, stride: int, *weights: Any) -> Any:
    """Biases, ReLU and the shortcut's sum all run inside the convolutions."""
    first, second, *projection = zip(weights[::2], weights[1::2], strict=True)
    shortcut = rk.nn.conv2d(x, *projection[0], stride=stride) if projection else x
    hidden = rk.nn.conv2d(x, *first, stride=stride, padding=1, activation="relu")
    return rk.nn.relu(rk.nn.conv2d(hidden, *second, padding=1) + shortcut)


class ResNet:
    def __init__(self, model: str | Path, dtype: Any = rk.float16) -> None:
        files, self.dtype = Checkpoint(model, "resnet.", rk.float32), dtype
        config = files.config
        config.expect(model_type="resnet", layer_type="basic", hidden_act="relu")
        config.expect(downsample_in_first_stage=False)

        def conv(name: str, inputs: int, outputs: int, size: int) -> tuple[rk.Array, rk.Array]:
            parts = ("weight", "bias", "running_mean", "running_var")
            filters, bias = fold(
                files.tensor(f"{name}.convolution.weight", (outputs, inputs, size, size)),
                *(files.tensor(f"{name}.normalization.{it}", (outputs,)) for it in parts),
            )
            channels_last = filters.transpose(0, 2, 3, 1).astype(dtype, order="C")
            return channels_last.transpose(0, 3, 1, 2), bias.astype(dtype)

        width, widths = config.get("embedding_size", int), config.get("hidden_sizes", list)
        depths, labels = config.get("depths", list), config.get("id2label", dict)
        if len(depths) != len(widths):
            config.refuse("depths", f"as long as 'hidden_sizes', which has {len(widths)}")
        if set(labels) != set(map(str, range(len(labels)))):
            config.refuse("id2label", "the classes' names by their numbers, from 0 up")
        self.stem, self.blocks = conv("embedder.embedder", 3, width, 7), []
        stages = files.numbered("encoder.stages", len(depths))
        for stage, (name, wider, depth) in enumerate(zip(stages, widths, depths, strict=True)):
            for n, at in enumerate(files.numbered(f"{name}.layers", depth)):
                stride = 2 if stage and not n else 1
                convs = [conv(f"{at}.layer.0", width, wider, 3), conv(f"{at}.layer.1", wider, wider, 3)]
                if stride > 1 or width != wider:
                    convs.append(conv(f"{at}.shortcut", width, wider, 1))
                self.blocks.append((stride, *itertools.chain(*convs)))
                width = wider
        self.labels = {int(number): name for number, name in labels.items()}
        weight, bias = files.layer("classifier.1", (len(self.labels), width), len(self.labels))
        self.classifier = weight.astype(dtype), bias.astype(dtype)

    def __call__(self, images: rk.Array) -> rk.Array:
        """The logits of scaled images of shape (N, 3, H, W)."""
        x = rk.nn.conv2d(images, *self.stem, stride=2, padding=3, activation="relu")
        x = rk.nn.max_pool2d(x, 3, stride=2, padding=1)
        for settings in self.blocks:
            x = block(x, *settings)
        weight, bias = self.classifier
        return rk.nn.linear(x.mean((2, 3)), weight.T, bias)

    def of_pixels(self, pixels: np.ndarray) -> rk.Array:
        """The same for bytes of shape (N, H, W, 3)."""
        mean, spread = rk.asarray([MEAN, SPREAD], rk.float32)
        scaled = (rk.asarray(pixels, rk.float32) / 255 - mean) / spread
        return self(scaled.astype(self.dtype).transpose(0, 3, 1, 2))


def as_seen(picture: Image.Image, kind: str | None) -> Image.Image:
    """In RGB, on white. `convert` alone would clip 16-bit grey, and show what is transparent."""
    if picture.mode.startswith(("I", "F")):
        grey = np.asarray(picture)
        # Pillow holds a 16-bit PNG or PGM in 32 bits. A TIFF of 32 bits does not say which value is white.
        is_wide = picture.mode == "F" or (picture.mode == "I" and kind == "TIFF")
        if is_wide or not 0 <= grey.min() <= grey.max() < 2**16:
            raise ValueError("its pixels are not unsigned integers of 8 or 16 bits")
        picture = Image.fromarray((grey >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def read_picture(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as picture:
            upright = as_seen(ImageOps.exif_transpose(picture), picture.format)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    return np.asarray(ImageOps.fit(upright, (EDGE, EDGE), bleed=(1 - EDGE / SIDE) / 2))


def main(
    pictures: list[Path],
    model: Model = "microsoft/resnet-18",
    dtype: Precision = "float16",
    backend: Backend = None,
) -> None:
    """Print each picture's three likeliest classes."""
    pixels = np.stack([read_picture(path) for path in pictures])
    network = ResNet(model, dtype)
    chances, classes = rk.topk(rk.nn.softmax(network.of_pixels(pixels)), min(3, len(network.labels)))
    for path, *best in zip(pictures, chances.tolist(), classes.tolist(), strict=True):
        named = (f"{chance:.0%} {network.labels[it]}" for chance, it in zip(*best, strict=True))
        print(f"{path}:", "; ".join(named))


if __name__ == "__main__":
    run(main)
