"""Decodes image files to RGB, as an image viewer would display them."""

import base64
import contextlib
import io
import os
import re
import threading
import warnings
from datetime import datetime
from functools import cache, lru_cache
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from topclass import limits
from topclass.data.rows import Attributes
from topclass.describe.image_files import open_image_file
from topclass.errors import InputError, LimitError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageCms import ImageCmsTransform

THUMBNAIL_ATTRIBUTE = "thumbnail"
_THUMBNAIL_PX = 256
_SIZE_REMEDY = "scale the image down"
_EXIF_ORIENTATION_TAG = 0x0112
_EXIF_IFD_TAG = 0x8769
_EXIF_DATE_TAGS = (0x9003, 0x9004)  # DateTimeOriginal and DateTimeDigitized
_TRANSPOSE_BY_ORIENTATION = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_AXIS_SWAPPING_METHODS = ("TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")
_warnings_lock = threading.Lock()  # warnings.catch_warnings is not thread-safe


class DecodedImage(NamedTuple):
    """An RGB image, and the attributes `width_px`, `height_px` and, if it is known, `taken_at`."""

    image: Image
    attributes: Attributes


def open_image(source: str | os.PathLike[str] | IO[bytes], min_side_px: int | None = None) -> Image:
    """Decode an image and apply `normalize_image`.

    Args:
        source: A path or a binary file.
        min_side_px: If set, a large image is downscaled, with its shorter side at least this long.

    Returns:
        The RGB image.

    Raises:
        InputError: The file is unreadable, corrupt or in an unsupported format.
        LimitError: The image has more than `limits.MAX_IMAGE_PIXELS` pixels.
    """
    return decode_image(source, min_side_px).image


def decode_image(source: str | os.PathLike[str] | IO[bytes], min_side_px: int | None = None) -> DecodedImage:
    """Return the result of `open_image`, with the attributes of the full-size, upright image."""
    from PIL import Image

    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open_image_file(source))
            # Pillow warns of large images, for which we have our own limit, and of damaged metadata.
            with _warnings_lock, warnings.catch_warnings(action="ignore"):
                image = Image.open(source, formats=_get_allowed_formats())
            width, height = image.size
            limits.require_at_most(
                "the image's count of pixels", width * height, limits.MAX_IMAGE_PIXELS, _SIZE_REMEDY
            )
            if min_side_px:
                image.draft(None, (min_side_px, min_side_px))
            if _get_transpose_method(image) in _AXIS_SWAPPING_METHODS:
                attributes: Attributes = {"width_px": height, "height_px": width}
            else:
                attributes = {"width_px": width, "height_px": height}
            if taken_at := _read_date_taken(image):
                attributes["taken_at"] = taken_at
            return DecodedImage(normalize_image(image, min_side_px), attributes)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise LimitError(
            f"it is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels; {_SIZE_REMEDY}"
        ) from None
    except Image.UnidentifiedImageError:
        raise InputError("it is not an image in a known format; save it as JPEG or PNG") from None
    except Exception as error:  # decoders raise many exception types on corrupt files
        raise InputError(f"the image is damaged ({str(error).strip()}); save or copy it again") from None


def encode_jpeg(image: Image, max_side_px: int, quality: int = 88, resample: int | None = None) -> bytes:
    """Return an RGB image as a JPEG, downscaled with Pillow's filter `resample` to fit `max_side_px`."""
    # Image.thumbnail can round the shorter side of a very narrow image to 0.
    scale = min(1, max_side_px / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    buffer = io.BytesIO()
    image.resize(size, resample, reducing_gap=2).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def encode_thumbnail(image: Image) -> str:
    """Return a small JPEG of an RGB image in base64, to store as a row's `THUMBNAIL_ATTRIBUTE`."""
    from PIL.Image import Resampling

    jpeg = encode_jpeg(image, _THUMBNAIL_PX, quality=75, resample=Resampling.BILINEAR)
    return base64.b64encode(jpeg).decode()


def _read_date_taken(image: Image) -> str | None:
    """Return the camera's local time from EXIF, in ISO 8601, or None if it has no valid date."""
    for tag in _EXIF_DATE_TAGS:
        # The tag may be missing or corrupt, or hold zeros. Cameras differ in their separators.
        with contextlib.suppress(Exception):
            year, month, day, *time = map(
                int, re.findall(r"\d+", image.getexif().get_ifd(_EXIF_IFD_TAG)[tag])
            )
            return datetime(year, month, day, *time[:3]).isoformat()  # type: ignore[arg-type]
    return None


@cache
def _get_allowed_formats() -> list[str]:
    """Return the photo formats. Some of Pillow's other decoders run external programs."""
    import pillow_heif
    from PIL import Image

    pillow_heif.register_heif_opener()
    Image.init()
    allowed_formats = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "JPEG2000", "PPM")
    return [name for name in allowed_formats if name in Image.OPEN]


def normalize_image(image: Image, min_side_px: int | None = None) -> Image:
    """Return `image` upright, in 8-bit sRGB, composited on white and without metadata."""
    from PIL import Image

    transpose_method = _get_transpose_method(image)
    profile = image.info.get("icc_profile")
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _convert_to_8_bit(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if min_side_px and (factor := min(image.size) // min_side_px) > 1:
        image = image.reduce(factor)
    if image.mode == "RGBA":
        foreground = image
        image = Image.new("RGB", image.size, "white")
        image.paste(foreground, mask=foreground)
    transform = _build_srgb_transform(profile, image.mode) if isinstance(profile, bytes) else None
    image = transform.apply(image) if transform else image.convert("RGB")
    image.info = {}
    return image.transpose(Image.Transpose[transpose_method]) if transpose_method else image


def _get_transpose_method(image: Image) -> str | None:
    # ImageOps.exif_transpose would rotate before downscaling, and fails on corrupt metadata.
    image.load()  # the TIFF decoder applies the orientation during load
    try:
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(_EXIF_ORIENTATION_TAG, 1))
    except Exception:  # viewers ignore corrupt EXIF data
        return None


def _convert_to_8_bit(image: Image) -> Image:
    """Rescale a 16-bit or 32-bit greyscale image. Pillow's conversion would clip it at 255."""
    from PIL import Image

    values = np.array(image, np.float32)
    is_transparent = values == image.info["transparency"] if "transparency" in image.info else None
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    # 32-bit files declare no range, so use the smallest common one that contains the values.
    white_levels = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    if image.format == "PPM" and image.mode == "I":
        white_levels = (65535,)
    max_value = float(values.max())
    values *= 255 / next((white for white in white_levels if max_value <= white), max_value)
    grey = values.round(out=values).clip(0, 255, out=values).astype(np.uint8)
    if is_transparent is not None:
        grey[is_transparent] = 255
    return Image.fromarray(grey)


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `profile` is corrupt or does not match `mode`."""
    from PIL import ImageCms

    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
