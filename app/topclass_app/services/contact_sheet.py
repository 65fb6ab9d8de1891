"""Draws a contact sheet: the images of a result in a grid, each with its rank, score and name."""

import io
import math
import os
from collections.abc import Mapping
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from topclass.atomic import write_atomically
from topclass.errors import InputError
from topclass.query.results import Result
from topclass_app.services.image_paths import StoredImage

MAX_TILES = 1000
_MIN_COLUMNS = 4
_MAX_COLUMNS = 10
_MAX_UPSCALE_FACTOR = 8  # Further upscaling only blurs a small image.
_TILE_PX = 128
_GAP_PX = 10
_CAPTION_PX = 34
_TITLE_PX = 36
_BACKGROUND_COLOUR = "#ffffff"
_TILE_COLOUR = "#eceff3"
_TEXT_COLOUR = "#1b2230"
_SECONDARY_TEXT_COLOUR = "#5d6778"


def draw_contact_sheet(
    result: Result, image_files: Mapping[str, StoredImage], title: str, output_path: Path
) -> int:
    """Draw the first `MAX_TILES` results.

    Args:
        result: The ranked ids and their scores.
        image_files: The image file of each id that has one.
        title: The heading of the sheet.
        output_path: The file to write, as PNG if it ends in .png and otherwise as JPEG.

    Returns:
        The number of tiles that have no readable image.
    """
    entries = list(result)[:MAX_TILES]
    column_count = min(_MAX_COLUMNS, max(len(entries), _MIN_COLUMNS))
    column_width = _TILE_PX + _GAP_PX
    row_height = _TILE_PX + _CAPTION_PX + _GAP_PX
    width = column_count * column_width + _GAP_PX
    height = math.ceil(len(entries) / column_count) * row_height + _GAP_PX + _TITLE_PX
    sheet = Image.new("RGB", (width, height), _BACKGROUND_COLOUR)
    canvas = ImageDraw.Draw(sheet)
    title_font = ImageFont.load_default(18)
    caption_font = ImageFont.load_default(12)
    canvas.text(
        (_GAP_PX, _GAP_PX), _truncate_text(title, title_font, width - 2 * _GAP_PX), _TEXT_COLOUR, title_font
    )
    missing_count = 0
    for index, (id_, score) in enumerate(entries):
        left = _GAP_PX + index % column_count * column_width
        top = _GAP_PX + _TITLE_PX + index // column_count * row_height
        sheet.paste(_TILE_COLOUR, (left, top, left + _TILE_PX, top + _TILE_PX))
        if thumbnail := _load_thumbnail(image_files.get(id_)):
            corner = (left + (_TILE_PX - thumbnail.width) // 2, top + (_TILE_PX - thumbnail.height) // 2)
            sheet.paste(thumbnail, corner)
        else:
            centre = (left + _TILE_PX // 2, top + _TILE_PX // 2)
            canvas.text(centre, "no image", _SECONDARY_TEXT_COLOUR, caption_font, "mm")
            missing_count += 1
        caption_top = top + _TILE_PX + 3
        name = _truncate_text(os.path.basename(id_) or id_, caption_font, _TILE_PX)
        canvas.text((left, caption_top), str(index + 1), _TEXT_COLOUR, caption_font)
        if not math.isnan(score):
            canvas.text((left + _TILE_PX, caption_top), f"{score:#.4g}", _TEXT_COLOUR, caption_font, "ra")
        canvas.text((left, caption_top + 15), name, _SECONDARY_TEXT_COLOUR, caption_font)
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG" if output_path.suffix.lower() == ".png" else "JPEG", quality=90)
    write_atomically(output_path, buffer.getvalue())
    return missing_count


def _load_thumbnail(stored_image: StoredImage | None) -> Image.Image | None:
    if stored_image is None:
        return None
    try:
        image = stored_image.decode(_TILE_PX)
    except InputError:
        return None
    scale = min(_TILE_PX / max(image.size), _MAX_UPSCALE_FACTOR)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.BICUBIC if scale > 1 else Image.Resampling.LANCZOS)


def _truncate_text(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width_px: int) -> str:
    """Fit `text` into `width_px` by removing its start, since file names differ most at the end."""
    printable = "".join(character if character.isprintable() else "?" for character in text)
    truncated = printable
    suffix_length = min(len(printable), width_px // 2)
    while suffix_length and font.getlength(truncated) > width_px:
        suffix_length -= 1
        truncated = "..." + printable[len(printable) - suffix_length :]
    return truncated
