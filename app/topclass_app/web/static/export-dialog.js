// Previews an export (its size, quality, filter and the rows around its threshold), and downloads it.

import { fetchJson, LatestRequest } from "./api.js";
import { openDialog, runInDialog } from "./dialog.js";
import { $, $$, createElement, downloadUrl } from "./dom.js";
import { formatEstimateBasis, formatMatchCount } from "./estimate.js";
import { formatFilter } from "./filter.js";
import { formatCount, formatPercent } from "./format.js";
import { getFilter } from "./route.js";
import { createRowImage } from "./row-image.js";

const PREVIEW_ROW_COUNT = 6;
const MIN_RELIABLE_LABEL_COUNT = 20;

const dialog = $("#export-dialog");
const fields = $("form", dialog).elements;
const latestRequest = new LatestRequest();

export function openExportDialog(workspace) {
  const { concept } = workspace;
  const where = getFilter();
  const getSelection = () => ({ where, min_precision: Number(fields.precision.value) || null });

  async function loadPreview(dialogSignal) {
    const signal = AbortSignal.any([dialogSignal, latestRequest.start()]);
    clearPreview();
    await concept.save();
    const body = { ...getSelection(), k: PREVIEW_ROW_COUNT };
    renderPreview(await fetchJson(`${concept.path}/preview`, { body, signal }));
  }

  async function onOpen(signal) {
    const conditions = formatFilter(where).map(({ text }) => text);
    $("h2", dialog).textContent = `Export “${concept.name}”`;
    $("#export-filter").hidden = conditions.length === 0;
    $("#export-filter span").textContent = `Only images where ${conditions.join(" and ")}`;
    $("#few-labels").hidden = concept.labels.size >= MIN_RELIABLE_LABEL_COUNT;
    fields.precision.onchange = () => runInDialog(dialog, () => loadPreview(signal));
    await loadPreview(signal);
  }

  async function onSubmit(action, signal) {
    if (action === "audit") {
      workspace.showView("audit");
      return;
    }
    const options = { format: fields.format.value, collapse_duplicates: fields.collapse.checked, include: true };
    // The browser follows the link itself, and so streams the rows to disk.
    const body = { concepts: [concept.name], ...getSelection(), ...options };
    downloadUrl((await fetchJson("export/links", { body, signal })).url);
  }

  return openDialog(dialog, { onOpen, onSubmit });
}

function clearPreview() {
  for (const figure of $$(".figures strong", dialog)) figure.textContent = "…";
  for (const element of $$(".thumbnails, #audit-text", dialog)) element.replaceChildren();
  fields.download.disabled = true;
  fields.audit.hidden = true;
}

function renderPreview({ estimate, above, below }) {
  $("#export-count").textContent = formatCount(estimate.export_count, "image");
  $("#export-precision").textContent = estimate.export_count ? formatPercent(estimate.precision) : "–";
  $("#export-recall").textContent = formatPercent(estimate.recall);
  $("#above-threshold").replaceChildren(...above.map(createThumbnail));
  $("#below-threshold").replaceChildren(...below.map(createThumbnail));
  $("#audit-text").textContent = describeAudit(estimate);
  for (const option of fields.precision.options) option.disabled = option.value !== "" && !estimate.is_audited;
  fields.audit.textContent = estimate.audit_pending_count ? "Continue the audit" : "Start an audit";
  fields.audit.hidden = estimate.is_audited;
  fields.download.disabled = estimate.export_count === 0;
}

function describeAudit(estimate) {
  if (estimate.export_count === 0) return "No image qualifies. Label more matches, or relax the threshold or the filter.";
  if (estimate.audit_pending_count) {
    return `The audit has ${formatCount(estimate.audit_pending_count, "image")} left to label.`;
  }
  if (estimate.is_audited) return `${formatMatchCount(estimate)} in all (${formatEstimateBasis(estimate)}).`;
  return (
    "These figures are the model’s own guess. An audit measures them, and lets you require a precision: " +
    "you label a random sample, in about two minutes."
  );
}

function createThumbnail(row) {
  return createElement("li", { title: row.id }, createRowImage(row));
}
