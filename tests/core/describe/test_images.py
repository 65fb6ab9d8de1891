import io
import os
import subprocess
import sys
import threading

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps
from sklearn.datasets import load_sample_images

from topclass import InputError, LimitError, limits
from topclass.describe import (
    describe_files,
    describers,
    encode_jpeg,
    find_images,
    get_describer,
    get_file_signature,
    image_id,
    is_file_unchanged,
    open_image,
)

QUADRANT_COLOURS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)
COLOUR_IMAGE = Image.fromarray(QUADRANT_COLOURS.repeat(32, 0).repeat(48, 1))
GREY_IMAGE = COLOUR_IMAGE.convert("L")


def encode_image(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    buffer.seek(0)
    return buffer


def is_similar(actual, expected):
    assert (actual.mode, actual.size) == ("RGB", expected.size)
    return np.abs(np.asarray(actual, float) - np.asarray(expected.convert("RGB"))).mean() < 4


def describe_images(*images):
    return get_describer("colour-gabor").describe(images)


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(pixels) for pixels in load_sample_images().images]


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (COLOUR_IMAGE.convert("CMYK"), "JPEG", COLOUR_IMAGE),
        (COLOUR_IMAGE.convert("CMYK"), "TIFF", COLOUR_IMAGE),
        (COLOUR_IMAGE.quantize(4), "GIF", COLOUR_IMAGE),
        (COLOUR_IMAGE.quantize(4), "PNG", COLOUR_IMAGE),
        (COLOUR_IMAGE, "WEBP", COLOUR_IMAGE),
        (GREY_IMAGE, "JPEG", GREY_IMAGE),
        (GREY_IMAGE.convert("1"), "PNG", GREY_IMAGE.convert("1")),
        *(
            (Image.fromarray(np.asarray(GREY_IMAGE) * np.uint16(257)), f, GREY_IMAGE)
            for f in ("PNG", "TIFF", "PPM")
        ),
        (Image.fromarray(np.asarray(GREY_IMAGE) / np.float32(255)), "TIFF", GREY_IMAGE),
    ],
)
def test_open_image_converts_every_mode_to_rgb(image, format, expected):
    assert is_similar(open_image(encode_image(image, format)), expected)


@pytest.mark.parametrize(
    ("mode", "colour", "options"),
    [
        ("RGBA", (0, 0, 0, 0), {}),
        ("LA", (0, 0), {}),
        ("P", 0, {"transparency": 0}),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}),
        ("I;16", 300, {"transparency": 300}),
    ],
)
def test_open_image_composites_transparency_on_white(mode, colour, options):
    actual = open_image(encode_image(Image.new(mode, (8, 8), colour), "PNG", **options), 2)
    assert actual.getcolors() == [(4, (255, 255, 255))]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "HEIF"])
def test_open_image_applies_exif_orientation_once(format, orientation):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    expected = ImageOps.exif_transpose(Image.open(encode_image(COLOUR_IMAGE, "PNG", exif=exif)))
    actual = open_image(encode_image(COLOUR_IMAGE, format, exif=exif.tobytes()))
    assert is_similar(actual, expected)
    assert np.array_equal(describe_images(actual), describe_images(actual.copy()))


def test_open_image_applies_valid_icc_profile_and_ignores_corrupt_one():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    expected = Image.fromarray(np.asarray(COLOUR_IMAGE)[..., [1, 0, 2]])
    assert is_similar(open_image(encode_image(COLOUR_IMAGE, "PNG", icc_profile=swapped)), expected)
    assert is_similar(open_image(encode_image(COLOUR_IMAGE, "PNG", icc_profile=b"damaged")), COLOUR_IMAGE)


def test_downscaled_decoding_gives_nearly_the_same_vector(photos):
    file = encode_image(photos[0].resize((2000, 1400)), "JPEG")
    small = open_image(file, 128)
    full_size = open_image(file)
    assert 128 <= min(small.size) < 256
    small_vector, full_vector, other_vector = describe_images(small, full_size, photos[1])
    assert np.linalg.norm(small_vector - full_vector) < 0.1 * np.linalg.norm(other_vector - full_vector)


@pytest.mark.parametrize("side_px", [13_000, 60_000])
def test_open_image_rejects_oversized_image_from_header(side_px):
    with pytest.raises(LimitError, match=f"{limits.MAX_IMAGE_PIXELS:,}"):
        open_image(io.BytesIO(f"P5 {side_px} {side_px} 255\n".encode()))


def test_colour_gabor_has_two_unit_length_parts_and_is_mirror_invariant(photos):
    vectors = describe_images(*photos)
    assert (vectors.shape, vectors.dtype) == ((2, 286), np.float32)
    for half in (vectors[:, :166], vectors[:, 166:]):
        np.testing.assert_allclose(np.linalg.norm(half, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(
        describe_images(ImageOps.mirror(photos[0].resize((64, 64)))),
        describe_images(photos[0].resize((64, 64))),
        atol=2e-3,
    )


@pytest.mark.parametrize(("colour", "bin"), [("red", 8), ("blue", 116), ("black", 162), ("white", 165)])
def test_colour_gabor_of_uniform_image_has_one_bin_and_no_texture(colour, bin):
    np.testing.assert_allclose(
        describe_images(Image.new("RGB", (1, 1), colour))[0], np.eye(286)[bin], atol=0.01
    )


def test_gabor_response_peaks_at_stripe_orientation():
    vertical_stripes = Image.fromarray(np.tile(np.repeat(np.uint8([0, 255]), 4), (64, 8)))
    vectors = describe_images(vertical_stripes, vertical_stripes.transpose(Image.Transpose.ROTATE_90))
    assert vectors[:, 166:274].reshape(2, 6, 18).mean(axis=2).argmax(axis=1).tolist() == [0, 3]


def test_get_describer_rejects_unknown_name_and_lists_choices():
    with pytest.raises(InputError, match="siglip-base, dinov2-small, colour-gabor"):
        get_describer("sift")


def test_find_images_visits_directories_once_in_order_and_skips_hidden_entries(tmp_path):
    for name in ("b/2.JPG", "b/c/3.heic", "1.png", "._1.png", ".cache/4.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a").symlink_to(tmp_path / "b")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == [tmp_path / name for name in ("1.png", "b/2.JPG", "b/c/3.heic")]
    with pytest.raises(InputError, match="does not exist"):
        list(find_images(tmp_path / "missing"))


def test_describe_files_reports_unreadable_files_and_describes_the_rest(tmp_path, monkeypatch, photos):
    monkeypatch.setattr(describers, "_BATCH_IMAGES", 2)
    valid_paths = [tmp_path / "a.jpg", tmp_path / "z.jpg"]
    for path, photo in zip(valid_paths, photos, strict=True):
        photo.save(path)
    (tmp_path / "cut.jpg").write_bytes(valid_paths[0].read_bytes()[:3000])
    (tmp_path / "empty.png").touch()
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    results = list(describe_files(find_images(tmp_path), "colour-gabor"))
    reasons = [item.reason for _, failures in results for item in failures]
    for reason, cause in zip(reasons, ["damaged", "not an image", "cannot be read", "regular"], strict=True):
        assert cause in reason
    assert [id_ for rows, _ in results for id_ in rows.ids] == [image_id(path) for path in valid_paths]
    attributes = [item for rows, _ in results for item in rows.attributes]
    assert all(map(is_file_unchanged, valid_paths, attributes, strict=True))
    expected = describe_images(*(open_image(path, 128) for path in valid_paths))
    assert np.array_equal(np.concatenate([rows.vectors for rows, _ in results]), expected)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".heic", ".webp", ".avif"])
@pytest.mark.parametrize(
    ("date", "expected"),
    [
        ("2024:05:01 12:30:05", {"taken_at": "2024-05-01T12:30:05"}),
        ("2024-05-01T12:30:05+02:00", {"taken_at": "2024-05-01T12:30:05"}),
        ("0000:00:00 00:00:00", {}),
    ],
)
def test_describe_files_records_directory_date_and_upright_size(tmp_path, suffix, date, expected):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    exif.get_ifd(0x8769)[0x9003] = date
    COLOUR_IMAGE.resize((600, 300)).save(path := tmp_path / f"a{suffix}", exif=exif.tobytes())
    ((rows, _),) = describe_files([path], "colour-gabor")
    (attributes,) = rows.attributes
    del attributes["content_hash"]
    size = {"width_px": 300, "height_px": 600}
    assert attributes == expected | size | get_file_signature(path) | {"directory": str(tmp_path)}


def test_encode_jpeg_keeps_one_pixel_of_very_narrow_image():
    assert open_image(io.BytesIO(encode_jpeg(Image.new("RGB", (1920, 10)), 96))).size == (96, 1)


def test_file_signature_changes_with_modification_time(tmp_path):
    (path := tmp_path / "a.png").touch()
    before = get_file_signature(path)
    os.utime(path, (1, 1))
    assert before != get_file_signature(path) == {"size_bytes": 0, "modified_us": 1_000_000}


def test_describe_files_stops_threads_on_keyboard_interrupt(tmp_path):
    def iter_paths_then_interrupt():
        yield from [tmp_path / "a.png"] * 100
        raise KeyboardInterrupt

    COLOUR_IMAGE.save(tmp_path / "a.png")
    with pytest.raises(KeyboardInterrupt):
        list(describe_files(iter_paths_then_interrupt(), "colour-gabor"))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("topclass-describe")]


def test_describe_files_needs_no_main_guard_and_imports_lazily(tmp_path):
    COLOUR_IMAGE.save(tmp_path / "a.png")
    (tmp_path / "script.py").write_text(
        "import sys, topclass.files\n"
        "from topclass.describe import describe_files\n"
        "print({'PIL', 'scipy', 'pyarrow', 'onnxruntime'} & set(sys.modules))\n"
        "print(sum(len(rows) for rows, _ in describe_files(['a.png'] * 4, 'colour-gabor')))\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "set()\n4\n"
