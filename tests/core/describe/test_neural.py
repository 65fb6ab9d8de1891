"""Runs the neural describers with their real weights, which the first run downloads."""

import platform
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import topclass
from topclass import InputError, LimitError
from topclass.describe import DEFAULT, describe_files, get_describer

# Makes the kernel kill the process when any thread, in Python or in native code, creates an IP socket.
FORBID_SOCKETS = """
import ctypes, platform, socket, struct

LOAD, JUMP_IF_EQUAL, RETURN, ALLOW, KILL = 0x20, 0x15, 0x06, 0x7FFF0000, 0x80000000
instructions = [
    (LOAD, 0, 0, 0),  # the system call's number
    (JUMP_IF_EQUAL, 0, 3, {"x86_64": 41, "aarch64": 198}[platform.machine()]),
    (LOAD, 0, 0, 16),  # its first argument
    (JUMP_IF_EQUAL, 2, 0, socket.AF_INET),
    (JUMP_IF_EQUAL, 1, 0, socket.AF_INET6),
    (RETURN, 0, 0, ALLOW),
    (RETURN, 0, 0, KILL),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *item) for item in instructions))
PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 38, 22, 2
prctl = ctypes.CDLL(None).prctl
assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
program = struct.pack("HP", len(instructions), ctypes.addressof(code))
assert prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0
"""


@pytest.fixture(scope="module")
def photos():
    """Return photos of a Chinese temple and of a flower."""
    return [Image.fromarray(pixels) for pixels in load_sample_images().images]


@pytest.mark.parametrize("name", ["siglip-base", "dinov2-small"])
def test_vector_matches_mirrored_greyscale_copy_and_is_independent_of_batch(name, photos, tmp_path):
    describer = get_describer(name)
    paths = [tmp_path / "temple.png", tmp_path / "flower.png"]
    for photo, path in zip(photos, paths, strict=True):
        ImageOps.mirror(photo).convert("L").save(path)
    ((rows, failures),) = describe_files(paths, name)
    assert (rows.vectors.shape, failures) == ((2, describer.width), [])
    np.testing.assert_allclose(np.linalg.norm(rows.vectors, axis=1), 1, atol=1e-5)
    vectors = describer.describe(photos)
    similarity = vectors @ rows.vectors.T
    assert similarity.diagonal().min() > max(0.7, np.fliplr(similarity).diagonal().max() + 0.2)
    assert np.array_equal(describer.describe(photos[1:]), vectors[1:])


def test_dinov2_gives_the_vectors_that_collections_already_hold(photos):
    # The first values for the temple, from transformers and torch.
    expected = [-0.0942, -0.0258, -0.037, -0.0723, -0.0503, -0.018, -0.0244, -0.0613]
    np.testing.assert_allclose(get_describer("dinov2-small").describe(photos[:1])[0, :8], expected, atol=1e-3)


def test_search_text_ranks_matching_photo_first_and_takes_top_k_options(photos, tmp_path):
    describer = get_describer(DEFAULT)
    with topclass.open(tmp_path, describer=DEFAULT) as index:
        index.add(["temple", "flower"], describer.describe(photos), [{"year": 1}, {"year": 2}])
        result = index.search_text("A Chinese temple!")
        assert result.ids == ["temple", "flower"]
        expected = index.get(result.ids) @ describer.encode_text("a chinese_temple")
        np.testing.assert_allclose(result.scores, expected, atol=1e-6)
        assert index.search_text("an orange flower", k=1).ids == ["flower"]
        assert index.search_text("an orange flower", where={"year": 1}).ids == ["temple"]


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (" ?! ", InputError, "no words"),
        (None, InputError, "not a valid Unicode string"),
        ("caf\udce9", InputError, "not a valid Unicode string"),
        ("cow " * 64, LimitError, "token count"),
        ("cow " * 1000, LimitError, "length"),
    ],
)
def test_encode_text_rejects_invalid_text(text, error, message):
    with pytest.raises(error, match=message):
        get_describer(DEFAULT).encode_text(text)


@pytest.mark.parametrize("name", [None, "colour-gabor", "my-own"])
def test_search_text_without_text_encoder_names_the_remedy(name, tmp_path):
    with topclass.open(tmp_path, describer=name) as index, pytest.raises(InputError, match="--describer"):
        index.search_text("a cow")


@pytest.mark.skipif(platform.system() != "Linux", reason="uses seccomp")
def test_describer_opens_no_socket_and_stores_no_device_id_once_weights_are_cached(tmp_path):
    from huggingface_hub import constants

    get_describer(DEFAULT).load()
    environment = {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "HOME": str(tmp_path)}

    def run_without_sockets(code):
        return subprocess.run([sys.executable, "-c", FORBID_SOCKETS + code], env=environment).returncode

    assert run_without_sockets("socket.socket()") == -signal.SIGSYS
    code = (
        "from PIL import Image\n"
        "from topclass.describe import get_describer\n"
        "get_describer().describe([Image.new('RGB', (8, 8))])\n"
        "get_describer().encode_text('a cow')\n"
    )
    assert run_without_sockets(code) == 0
    assert list(tmp_path.iterdir()) == []
