"""The node tests whose stored outputs ferrule does not give, and why. The list may only shrink."""

from typing import NamedTuple

import ferrule

CEILING = 22


class Failure(NamedTuple):
    reason: str
    error: type[Exception]
    names: list[str]


ROUNDING_STORED = Failure(
    "Where the result is zero, the stored one has a float32 rounding error above the tolerance.",
    AssertionError,
    ["test_dft_inverse", "test_dft_inverse_opset19"],
)
PADS_COUNTED = Failure(
    "The stored output counts what ceil_mode reaches beyond the input as padding."
    " Neither PyTorch nor ONNX Runtime does.",
    AssertionError,
    ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"],
)
DRAWN = Failure(
    "The stored output is a draw from NumPy's generator, which ONNX does not prescribe.",
    AssertionError,
    [
        "test_bernoulli",
        "test_bernoulli_double",
        "test_bernoulli_double_expanded",
        "test_bernoulli_expanded",
        "test_bernoulli_seed",
        "test_bernoulli_seed_expanded",
        "test_training_dropout",
        "test_training_dropout_default",
        "test_training_dropout_default_mask",
        "test_training_dropout_mask",
    ],
)
FAILURES = [
    ROUNDING_STORED,
    PADS_COUNTED,
    DRAWN,
    Failure(
        "ImageDecoder is not built in.",
        ferrule.Unsupported,
        [
            "test_image_decoder_decode_bmp_rgb",
            "test_image_decoder_decode_jpeg2k_rgb",
            "test_image_decoder_decode_jpeg_bgr",
            "test_image_decoder_decode_jpeg_grayscale",
            "test_image_decoder_decode_jpeg_rgb",
            "test_image_decoder_decode_png_rgb",
            "test_image_decoder_decode_pnm_rgb",
            "test_image_decoder_decode_tiff_rgb",
            "test_image_decoder_decode_webp_rgb",
        ],
    ),
]
