"""Provides small collections, with and without image files, and servers for them."""

from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import web_server

import topclass
from topclass.describe import describe_files, find_images

COLOURS = {"red": (210, 40, 40), "green": (40, 170, 60), "blue": (40, 70, 210)}
IMAGES_PER_COLOUR = 40


@pytest.fixture(scope="session")
def run_server():
    """Return a context manager that serves a collection, for tests that stop the server themselves."""
    return web_server.run_server


@pytest.fixture
def start_server(tmp_path):
    """Yield a function that serves a collection until the test ends."""
    with ExitStack() as stack:
        yield lambda location, **settings: stack.enter_context(
            web_server.run_server(str(location), **{"uploads": tmp_path / "uploads"} | settings)
        )


@pytest.fixture(scope="session")
def draw_disc():
    """Return a function that saves an image of a coloured disc, and returns its path."""

    def save_image(path, colour, seed):
        rng = np.random.default_rng(seed)
        image = Image.new("RGB", (64, 64), "white")
        corners = (*rng.integers(2, 14, 2).tolist(), *rng.integers(50, 62, 2).tolist())
        ImageDraw.Draw(image).ellipse(corners, tuple((COLOURS[colour] + rng.integers(-8, 8, 3)).tolist()))
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        return path

    return save_image


@pytest.fixture(scope="session")
def discs(tmp_path_factory, draw_disc):
    """Return the rows of 120 image files, named COLOUR/NUMBER.png."""
    directory = tmp_path_factory.mktemp("discs")
    for colour_index, colour in enumerate(COLOURS):
        for number in range(IMAGES_PER_COLOUR):
            draw_disc(directory / colour / f"{number}.png", colour, colour_index * IMAGES_PER_COLOUR + number)
    ((rows, _),) = describe_files(find_images(directory), "colour-gabor")
    return rows


@pytest.fixture
def disc_index(tmp_path, discs):
    with topclass.open(tmp_path / "discs", describer="colour-gabor") as index:
        index.add(discs.ids, discs.vectors, discs.attributes)
    return tmp_path / "discs"


@pytest.fixture
def image_server(start_server, disc_index):
    return start_server(disc_index)


@pytest.fixture(scope="session")
def points():
    """Return 600 rows without images, in three clusters whose ids start with a, b and c."""
    clusters = np.arange(600) % 3
    noise = np.random.default_rng(0).normal(size=(600, 8)) * 0.6
    vectors = (np.eye(8)[clusters] * 4 + noise).astype(np.float32)
    ids = [f"{'abc'[cluster]}{row}" for row, cluster in enumerate(clusters)]
    attributes = [{"site": "xy"[row % 2], "year": 2000 + row % 20} for row in range(600)]
    return topclass.Rows(ids, vectors, attributes)


@pytest.fixture
def point_index(tmp_path, points):
    with topclass.open(tmp_path / "points") as index:
        index.add(points.ids, points.vectors, points.attributes)
    return tmp_path / "points"


@pytest.fixture
def point_server(start_server, point_index):
    return start_server(point_index)


@pytest.fixture(scope="session")
def model(points):
    """Return a model that ranks cluster a of `points` first."""
    return topclass.train(points.vectors[0:30:3], points.vectors[[1, 2, 4, 5, 7, 8, 10, 11]])
