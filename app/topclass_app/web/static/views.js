// The sources of the grid's rows.
//
// `fetchPage(concept, query, signal)` resolves to {rows, hint}. `query` is {k, where, exclude}, and `exclude`
// holds the ids of earlier pages. `emptyText` is shown if the first page has no rows.

import { fetchJson } from "./api.js";
import { formatNumber } from "./format.js";

export const VIEWS = {
  browse: {
    emptyText: "Nothing to show",
    fetchPage: async (concept, { k, where, exclude }, signal) => {
      const { rows } = await fetchJson("sample", { body: { n: k, where, exclude }, signal });
      return { rows, hint: "A random sample of the collection." };
    },
  },
  suggested: createRankedView("suggestions", "Is each one a match? These are the images whose labels help most."),
  best: createRankedView("top", "The most likely matches that have no label yet."),
  yes: createLabelledView(true),
  no: createLabelledView(false),
  audit: { emptyText: "The audit is complete", fetchPage: fetchAuditPage },
};

function createRankedView(route, hint) {
  async function fetchPage(concept, query, signal) {
    if (!concept.isStored || (concept.model !== null && !concept.canTrain)) return fetchDraftPage(concept, query, signal);
    const path = `${concept.path}/${concept.canTrain ? route : "suggestions"}`;
    const { results } = await fetchJson(path, { body: query, signal });
    return { rows: results, hint: concept.canTrain ? hint : "Random images. Label one Yes to see more like it." };
  }

  return { emptyText: "No unlabelled images are left", fetchPage };
}

async function fetchDraftPage({ text, model }, query, signal) {
  const [path, source] = text === null ? ["top", { model }] : ["text", { text }];
  const { results } = await fetchJson(path, { body: { ...source, ...query }, signal });
  const { rows } = await fetchJson("rows/find", { body: { ids: results.map(({ id }) => id) }, signal });
  return { rows, hint: "Is each one a match? Your labels save this search as a concept." };
}

function createLabelledView(label) {
  const answer = label ? "Yes" : "No";

  async function fetchPage(concept, { k, exclude }, signal) {
    const examples = concept.examples
      .filter((example) => example.label === label)
      .map(({ key, picture }) => ({ id: `example ${key}`, exampleKey: key, picture, attributes: {} }));
    const excludedIds = new Set(exclude);
    const page = [...examples, ...concept.getIds(label).toReversed().map((id) => ({ id }))]
      .filter(({ id }) => !excludedIds.has(id))
      .slice(0, k);
    const { rows } = await fetchJson("rows/find", { body: { ids: page.map(({ id }) => id) }, signal });
    const rowsById = new Map([...rows, ...examples].map((row) => [row.id, row]));
    return {
      rows: page.map(({ id }) => rowsById.get(id) ?? { id, attributes: {}, picture: null, isDeleted: true }),
      hint: `Everything labelled ${answer}, newest first, whatever the filter.`,
    };
  }

  return { emptyText: `Nothing is labelled ${answer} yet`, fetchPage };
}

/** Returns the first rows of the audit that lack a label, so skipped rows are shown again. */
async function fetchAuditPage(concept, { k, where }, signal) {
  const { results, size } = await fetchJson(`${concept.path}/audit`, { body: { where }, signal });
  const progress = `${formatNumber(results.length)} of ${formatNumber(size)} left`;
  return {
    rows: results.slice(0, k),
    hint: `Audit: ${progress}. Label every image of this random sample.`,
    auditIds: results.map(({ id }) => id),
  };
}
