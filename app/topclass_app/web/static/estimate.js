// Shows the estimated number of matches, with a sparkline of how it has changed.

import { fetchJson, LatestRequest } from "./api.js";
import { $ } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { getFilter, hasFilter } from "./route.js";

const DEBOUNCE_MS = 400;
const MAX_HISTORY_LENGTH = 30;

export function formatMatchCount({ count }) {
  return `About ${formatCount(Math.round(count), "match", "matches")}`;
}

/** Says what the estimate rests on. */
export function formatEstimateBasis({ is_audited: isAudited, count_interval: [lower, upper] }) {
  if (!isAudited) return "not audited";
  const minimum = formatNumber(Math.round(lower));
  return `audited: ${upper === null ? `at least ${minimum}` : `${minimum} to ${formatNumber(Math.round(upper))}`}`;
}

export class EstimatePanel {
  #concept = null;
  #filterKey = null;
  #counts = [];
  #timer = null;
  #latestRequest = new LatestRequest();

  /** Shows the estimate of `concept`, which may be null, under the current filter. */
  track(concept) {
    const filterKey = JSON.stringify(getFilter());
    if (concept !== this.#concept || filterKey !== this.#filterKey) {
      this.#concept = concept;
      this.#filterKey = filterKey;
      this.#counts = [];
    }
    this.scheduleRefresh();
  }

  scheduleRefresh() {
    clearTimeout(this.#timer);
    this.#latestRequest.abort();
    if (this.#concept?.isStored && this.#concept.canTrain) {
      if (!this.#counts.length) this.#render("Estimating…", "");
      this.#timer = setTimeout(() => this.#refresh(), DEBOUNCE_MS);
    } else {
      this.#counts = [];
      this.#render("No estimate yet", "label a few images");
    }
  }

  async #refresh() {
    const signal = this.#latestRequest.start();
    try {
      const estimate = await fetchJson(`${this.#concept.path}/estimate`, { body: { where: getFilter() }, signal });
      this.#counts = [...this.#counts, estimate.count].slice(-MAX_HISTORY_LENGTH);
      this.#render(formatMatchCount(estimate), `${hasFilter() ? "filtered, " : ""}${formatEstimateBasis(estimate)}`);
    } catch (error) {
      if (!signal.aborted) this.#render("No estimate", error.message);
    }
  }

  #render(headline, detail) {
    $("#estimate strong").textContent = headline;
    Object.assign($("#estimate small"), { textContent: detail, title: detail });
    // The sparkline's viewBox is the unit square.
    const maxCount = Math.max(1, ...this.#counts);
    const points = this.#counts.map((count, index) => `${index / (this.#counts.length - 1)},${1 - count / maxCount}`);
    const line = points.length > 1 ? points.join(" ") : "";
    $("#estimate polyline").setAttribute("points", line);
    $("#estimate polygon").setAttribute("points", line && `0,1 ${line} 1,1`);
  }
}
