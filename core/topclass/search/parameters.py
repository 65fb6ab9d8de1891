"""The tuned constants of the search.

Python code and compiled functions both read `PARAMETERS`. Numba compiles its values in as constants, so an
edit here takes effect through the cache key, and replacing it at run time affects only Python code.
Constants that only size a batch or a prefetch, and cannot change a result, stay beside their loops.
"""

from typing import NamedTuple


class SearchParameters(NamedTuple):
    """Each comment gives the unit and then the reason.

    The "window" holds the results: the best k rows after any cursor, or `min_window_size` distinct scores if
    that is more. A "deviation" is the standard deviation of the decision function f in a cell. "Sharpness" is
    the natural logarithm of the factor by which the kernel falls across a typical cell.
    """

    # ---- Planner ----
    # Fraction of the candidates. Having to read more shows that the codes cannot rank them.
    exact_fallback_ratio: float = 0.8
    # Fraction of the usual number of references. So few cells describe no row well.
    min_reference_fraction: float = 0.1
    # Multiple of the mean squared radius. Larger scales show that outliers distorted a format 1 quantizer.
    max_scale_ratio: float = 500.0
    # Ratio of the longest vector to the shortest. Within it, normalization is one common factor.
    max_norm_ratio: float = 1.002
    # Fraction of the usual number of references. Secondary lists with so few cost about one scan to build.
    secondary_reference_fraction: float = 0.25

    # ---- Cell ranking ----
    # Deviations above a cell's mean. Its best rows lie about there, so this orders the cells.
    priority_deviations: float = 2.5
    # Deviations above a cell's mean. Hardly any row lies higher, so a cell below the window may be skipped.
    upper_bound_deviations: float = 4.0
    # Multiplications. Up to this many, the gradient is affordable at every reference of a shard.
    max_full_gradient_products: float = 2e7
    # Cells. Their gradients stand in for the others', and they test the int8 model.
    sample_cell_count: int = 16

    # ---- Local model and list scan ----
    # Factor. It weights the second-order term of f's exponential rise along a steep gradient.
    convexity_factor: float = 1.6
    # Factor. Estimates of long residuals err more, so more of those rows reach the top.
    long_residual_bonus: float = 2.0
    # Fraction of the radial slope. f is convex in the squared residual norm, so short residuals gain too.
    short_residual_bonus: float = 1.0
    # Standard deviations of the middle plane's contribution. A tile this close to selection is refined.
    refinement_deviations: float = 1.25
    # Tiles. Refining fewer at a time would not repay the selection pass.
    min_refinement_tiles: int = 8
    # Standard deviations. The mean magnitude of a normal residual, which a cell adds to an L1 distance.
    l1_mean_deviation: float = 0.8
    # Standard deviations. The gradient of a cell's mean L1 distance saturates at about this difference.
    l1_ramp_width: float = 1.6

    # ---- Rescoring ----
    # Support vectors. The mean of so many centres the model well enough for float32.
    centring_sample_size: int = 32
    # Multiplications per row. From this many, int8 repays preparing and testing it.
    min_int8_products: int = 10_000
    # Deviations. An int8 model with a larger mean error would misrank rows, so int16 is used.
    max_int8_error: float = 0.1
    # Sharpness. Above it few terms matter near the top, so a truncated model bounds f tightly.
    upper_bound_model_sharpness: float = 1.5
    # Terms per positive term. The largest negative terms tighten that bound.
    upper_bound_term_ratio: float = 1.6
    # Fraction of a row's error scale. It exceeds the int8 error, so a pruned row is not read later.
    pruning_margin: float = 0.05
    # Multiple of the window's last rank. A row that ranks below so many cannot plausibly be a result.
    pruning_rank_factor: float = 1.5

    # ---- Stopping rule ----
    # Distinct scores. Fewer would make the statistics too noisy, so a smaller k searches for this many.
    min_window_size: int = 100
    # Cells per square root of the shard count. The first pass must be deep enough to show the errors.
    initial_probe_count: int = 270
    # Rows per row of the window. With fewer, the last band would hold too many results to predict the rest.
    rescored_rows_per_result: int = 3
    # Rows beyond those. The first pass of rescoring must show the errors too. A linear model needs none.
    initial_rescore_count: int = 600
    # Rows. The best of a band, to which its tail is fitted.
    tail_sample_size: int = 12
    # Exponent. A steeper tail is not believed, because a few rows may err unlike the sample.
    max_tail_exponent: float = 3.0
    # Results. Bands with fewer do not show that the order works, so their ratio tends to 2, as if random.
    band_prior: float = 0.1
    # Ratio. A faster decay from band to band is not believed, unless the bands hold many results.
    min_band_ratio: float = 0.2
    # Factor. The least ratio of a band's end to its start. Narrower bands extrapolate from noise.
    min_band_growth: float = 1.4
    # Multiple of the largest error seen in a cell. Its other rows may err as much, as they share a gradient.
    cell_error_multiplier: float = 1.5
    # Factor. A depth that grows at all grows by this much, which bounds the number of iterations.
    min_depth_growth: float = 1.15
    # Factor. The expected misses are noisy, so a larger step would often overshoot.
    max_depth_growth: float = 1.5
    # Fraction of the allowed misses. At least this is left to reranking, for near ties that it does not read.
    rerank_miss_share: float = 0.1
    # Fraction of the rows. A search that has cost as much as scoring them, and is far from done, gives up.
    fallback_cost_fraction: float = 0.2
    # Rows. Scoring so many costs as much as preparing a search and scanning a small collection.
    fixed_cost_rows: int = 4000
    # Fraction of the window. A search that expects to miss more is far from done.
    fallback_miss_fraction: float = 0.05

    # ---- Seed candidates ----
    # Sharpness. Above it f is far from linear in a cell, so neighbours of support vectors are seeds.
    high_sharpness: float = 3.0
    # Rows per positive support vector, at high sharpness. They supply most of the results.
    seed_neighbour_count: int = 50
    # Cells per positive support vector, for that search. It needs a high recall.
    seed_probe_count: int = 32
    # Fraction of a cell's squared radius. Rows so near a positive support vector exceed their estimates.
    near_row_radius: float = 0.8
    # Support vectors. Scoring so many shows whether rows near them could be results.
    support_vector_sample_size: int = 64
    # Multiple of the outlier limit, as a length. A longer residual has too coarse a code, so it is read.
    max_outlier_factor: float = 8.0

    # ---- Nearest neighbours and duplicates ----
    # Cells per square root of the cell count. A point's neighbours spread over more cells as cells shrink.
    knn_probe_factor: float = 0.45
    # Rows scanned per neighbour. It raises the probe count for a large s.
    knn_rows_per_neighbour: int = 30
    # Multiple of s. So many are ranked again by decoded distance, where estimates are too coarse.
    knn_amplification: int = 4
    # Neighbours and features. With this many of both, four-bit estimates rank L2 neighbours well enough.
    knn_min_estimated_count: int = 32
    # Fraction of the squared residual norm over sqrt(width). A duplicate's estimate can err by so much.
    duplicate_estimate_error: float = 0.8
    # As `refinement_deviations`. It is larger because a missed duplicate is probably a missed result.
    duplicate_refinement_deviations: float = 2.5

    # ---- Exact scan and reranking ----
    # Rows. Up to this many, approximate scores would cost more than they save.
    max_unscreened_rows: int = 256
    # Support vectors. The approximation errs most beside them, so its error is measured at up to so many.
    max_error_probes: int = 1024
    # Rows per such support vector. It keeps the measurement a small part of the scan.
    rows_per_error_probe: int = 64
    # Multiple of the largest error seen. It is wide because `exact` must miss nothing.
    exact_error_multiplier: float = 4.0
    # The same for scores from codes, whose larger errors would make a wide margin expensive.
    approximate_error_multiplier: float = 1.05
    # Rows beyond twice k. If a page reads so many, their order is kept for the next pages.
    min_sorted_run_size: int = 1000
    # Errors. A sample of this size estimates the expected misses well enough.
    error_sample_size: int = 256
    # Rows beyond k in the first read. They usually make a second read unnecessary.
    extra_read_rows: int = 8
    # Results per further extra row. A larger k has more near ties.
    results_per_extra_read: int = 25


PARAMETERS = SearchParameters()
