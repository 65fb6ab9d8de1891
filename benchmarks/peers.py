"""In-memory baselines that a user can assemble from scikit-learn, BLAS and FAISS."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from workload import BlasScorer, select_top_indices

from topclass import Model

# The older OpenBLAS bundled with FAISS falls back to its slowest kernels on processors that it does not
# recognise. NumPy's OpenBLAS is already loaded, so this variable does not affect it.
if platform.machine() == "x86_64":
    os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")

import faiss

_METRICS = {"l2": faiss.METRIC_L2, "l1": faiss.METRIC_L1}
_BLOCK_ROWS = 2048
_CODEC_TRAINING_ROWS = 20_000


def load_or_build_index(path: Path | None, build: Callable[[], faiss.Index]) -> faiss.Index:
    """Return the FAISS index that is stored at `path`, or else `build()`, which is stored there."""
    if path and path.exists():
        return faiss.read_index(str(path))
    index = build()
    if path:
        faiss.write_index(index, str(path))
    return index


class HnswIndex:
    """A FAISS HNSW index of `base`, with M = 16 and efConstruction = 80."""

    def __init__(self, base: np.ndarray, metric: str, cache_path: Path | None = None) -> None:
        self.base = base
        self.insert_rows_per_s: float | None = None  # unknown for a cached index
        self.index = load_or_build_index(cache_path, lambda: self._build_index(metric))

    def _build_index(self, metric: str) -> faiss.Index:
        index = faiss.IndexHNSWFlat(self.base.shape[1], 16, _METRICS[metric])
        index.hnsw.efConstruction = 80
        start_s = time.perf_counter()
        index.add(self.base)
        self.insert_rows_per_s = len(self.base) / (time.perf_counter() - start_s)
        return index

    def search_inner_products(self, k: int, ef_search: int, model: Model) -> np.ndarray:
        """Return the top `k` rows for the linear `model`. For unit rows, L2 ranks as the product does."""
        self.index.hnsw.efSearch = ef_search
        return self.index.search(compute_weight_vector(model), k)[1][0]

    def search_neighbours(self, model: Model, k: int, s: int) -> np.ndarray:
        """Return the top `k` rows among the `s` approximate neighbours of each positive support vector."""
        self.index.hnsw.efSearch = max(s, 16)
        return rerank_candidates(
            model, self.base, self.index.search(get_positive_support_vectors(model), s)[1], k
        )


def get_positive_support_vectors(model: Model) -> np.ndarray:
    """Return the support vectors of `model` that have positive coefficients, as float32."""
    return model.support_vectors[model.coefficients[0] > 0].astype(np.float32)


def rerank_candidates(model: Model, base: np.ndarray, candidates: np.ndarray, k: int) -> np.ndarray:
    """Return the top `k` of `candidates` by `model`. They index `base`; repeats and -1 are ignored."""
    rows = np.sort(candidates[candidates >= 0])
    rows = rows[np.diff(rows, prepend=-1) > 0]
    return rows[select_top_indices(BlasScorer(model)(base[rows]), k)]


def search_exact_neighbours(model: Model, base: np.ndarray, k: int, s: int, metric: str = "l2") -> np.ndarray:
    """Return the top `k` rows among the `s` exact neighbours of each positive support vector."""
    _, neighbours = faiss.knn(get_positive_support_vectors(model), base, s, _METRICS[metric])
    return rerank_candidates(model, base, neighbours, k)


def compute_weight_vector(model: Model) -> np.ndarray:
    """Return the weights of the linear `model`, as a query for inner-product search."""
    return model.terms[0].astype(np.float32)


def search_inverted_file(
    index: faiss.IndexIVF, base: np.ndarray, k: int, refinement_factor: int, probe_count: int, model: Model
) -> np.ndarray:
    """Return the top `k` rows for the linear `model`. A `refinement_factor` above 1 rescores from `base`."""
    index.nprobe = probe_count
    query = compute_weight_vector(model)
    rows = index.search(query, refinement_factor * k)[1]
    if refinement_factor == 1:
        return rows[0]
    scores = np.empty(rows.shape, np.float32)
    pointers = map(faiss.swig_ptr, (scores, query, base, rows))
    faiss.fvec_inner_products_by_idx(*pointers, base.shape[1], 1, rows.shape[1])
    return rows[0, select_top_indices(scores[0], k)]


class InvertedFile:
    """An inverted file of k-means cells, probed in order of centroid score and scored through BLAS."""

    def __init__(self, base: np.ndarray, cell_count: int, cache_path: Path | None = None) -> None:
        if cache_path and cache_path.exists():
            self.centroids, self.cell_ids = np.load(cache_path).values()
        else:
            kmeans = faiss.Kmeans(
                base.shape[1], cell_count, niter=8, max_points_per_centroid=64, min_points_per_centroid=1
            )
            kmeans.train(base)
            self.centroids = kmeans.centroids
            self.cell_ids = kmeans.assign(base)[1]
            if cache_path:
                np.savez(cache_path, self.centroids, self.cell_ids)
        self.rows = np.argsort(self.cell_ids, kind="stable")
        self.vectors = base[self.rows]
        self.cell_sizes = np.bincount(self.cell_ids, minlength=cell_count)
        self.cell_starts = np.cumsum(self.cell_sizes) - self.cell_sizes

    def to_faiss(self, base: np.ndarray, codec: str) -> faiss.IndexIVF:
        """Return a FAISS inner-product index of `base` with the same cells, and this factory `codec`."""
        index = faiss.index_factory(
            base.shape[1], f"IVF{len(self.centroids)},{codec}", faiss.METRIC_INNER_PRODUCT
        )
        index.quantizer.add(self.centroids)
        index.quantizer.metric_type = faiss.METRIC_L2  # Rows go to the nearest centroid, as in k-means.
        index.train(base[:_CODEC_TRAINING_ROWS])
        index.add(base)
        index.quantizer.metric_type = faiss.METRIC_INNER_PRODUCT
        return index

    def compute_probe_counts(self, model: Model, rows: np.ndarray) -> np.ndarray:
        """Return how many cells a search by `model` must probe to reach each of `rows`."""
        return np.argsort(np.argsort(-BlasScorer(model)(self.centroids)))[self.cell_ids[rows]] + 1

    def top_k(self, model: Model, k: int, probe_count: int) -> np.ndarray:
        """Return the top `k` rows in the `probe_count` cells whose centroids score highest."""
        scorer = BlasScorer(model)
        cells = np.sort(select_top_indices(scorer(self.centroids), probe_count))
        sizes = self.cell_sizes[cells]
        offsets = self.cell_starts[cells] - (np.cumsum(sizes) - sizes)
        indices = np.repeat(offsets, sizes) + np.arange(sizes.sum())
        blocks = (
            self.vectors.take(indices[start : start + _BLOCK_ROWS], axis=0)
            for start in range(0, len(indices), _BLOCK_ROWS)
        )
        return self.rows[indices[select_top_indices(np.concatenate([scorer(block) for block in blocks]), k)]]
