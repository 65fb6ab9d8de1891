// Controls the main area: which concept, view and page of rows it shows, and the undo history.

import { LatestRequest } from "./api.js";
import { refreshConceptList } from "./concept-list.js";
import { Concept } from "./concept.js";
import { $, $$ } from "./dom.js";
import { EstimatePanel } from "./estimate.js";
import { openExportDialog } from "./export-dialog.js";
import { renderFilterBar } from "./filter-bar.js";
import { formatNumber } from "./format.js";
import { Grid } from "./grid.js";
import { showError, showNotice } from "./notices.js";
import { getFilter, getTarget, hasFilter, onRouteChange, replaceTarget } from "./route.js";
import { runRowAction } from "./row-actions.js";
import { statusMonitor } from "./status.js";
import { VIEWS } from "./views.js";

export class Workspace {
  /** The open concept, or null on the start screen. */
  concept = null;
  grid = new Grid({
    onLabel: (rows, label) => this.labelRows(rows, label),
    onAction: (action, row) => runRowAction(action, row, this),
  });
  #estimatePanel = new EstimatePanel();
  #latestRequest = new LatestRequest();
  #targetKey = null; // the route's target that `concept` belongs to, as JSON
  #viewName = "browse";
  #page = null; // {viewName, exclude, rows, hint, auditIds}
  #undoStack = []; // {page, labels}: the labels before a change, and the page on which it was made
  #shouldReload = () => false; // whether a status update should reload the grid, which has no tiles then

  constructor() {
    onRouteChange(() => this.restartView());
    statusMonitor.addEventListener("update", () => {
      if (!this.grid.isLoading && this.#shouldReload()) this.restartView();
    });
    for (const tab of $$("#tabs button")) tab.onclick = () => this.showView(tab.value);
    $("#next").onclick = () => this.#showNextPage();
    $("#undo").onclick = () => this.#undoLabels();
    $("#rest-yes").onclick = () => this.grid.labelRemainingTiles(true);
    $("#rest-no").onclick = () => this.grid.labelRemainingTiles(false);
    $("#export").onclick = () => openExportDialog(this);
    $("#grid-message button").onclick = () => this.restartView();
  }

  showView(viewName) {
    this.#viewName = viewName;
    return this.#loadPage([]);
  }

  /** Shows the first page for the current route. It leaves the audit view, which could otherwise draw a new audit. */
  restartView() {
    return this.showView(this.#viewName === "audit" ? "suggested" : this.#viewName);
  }

  /** Sets the label of `rows` to true or false, or removes it if `label` is null. */
  labelRows(rows, label) {
    const labels = new Map(rows.map(({ id }) => [id, this.concept.labels.get(id) ?? null]));
    this.#undoStack.push({ page: this.#page, labels });
    this.concept.setLabels(new Map(rows.map(({ id }) => [id, label]))).catch(showError);
  }

  #undoLabels() {
    const { page, labels } = this.#undoStack.pop();
    this.concept.setLabels(labels).catch(showError);
    if (page !== this.#page || this.grid.isLoading) {
      this.#latestRequest.abort();
      this.#showPage(page);
    }
    this.grid.focusRow(labels.keys().next().value);
  }

  async #showNextPage() {
    if (this.grid.isLoading || this.#page === null) return;
    if (this.#page.auditIds?.every((id) => this.concept.labels.has(id))) {
      showNotice("The audit is complete.");
      await this.showView("suggested");
      await openExportDialog(this);
    } else {
      await this.#loadPage([...this.#page.exclude, ...this.#page.rows.map(({ id }) => id)]);
    }
  }

  async #loadPage(exclude) {
    const signal = this.#latestRequest.start();
    this.grid.isLoading = true;
    $("#grid-message").hidden = true;
    this.#renderControls();
    try {
      statusMonitor.requireWorkers();
      await this.#syncWithRoute(signal);
      if (!exclude.length) await renderFilterBar(signal);
      this.#estimatePanel.track(this.concept);
      const viewName = this.#viewName;
      const query = { k: this.grid.fitToWindow(), where: getFilter(), exclude };
      this.#showPage({ viewName, exclude, ...(await VIEWS[viewName].fetchPage(this.concept, query, signal)) });
    } catch (error) {
      if (signal.aborted) return;
      this.#page = null;
      this.#shouldReload = () => error.isTransient;
      this.grid.setRows([], null);
      this.#renderControls();
      showGridMessage("The images could not be loaded", error.message, "Try again");
    }
  }

  /** Opens the route's concept if another is open, and reads its labels from the server. */
  async #syncWithRoute(signal) {
    const target = getTarget();
    refreshConceptList();
    if (JSON.stringify(target) === this.#targetKey) {
      await this.concept?.reload(signal);
      this.#renderControls();
      return;
    }
    this.#setConcept(null, null);
    const { concept: name, text, model } = target;
    if (name) this.#setConcept(await Concept.load(name, signal), target);
    else this.#setConcept(text || model ? new Concept({ name: text ?? model, text, model }) : null, target);
  }

  #setConcept(concept, target) {
    this.concept = concept;
    this.#targetKey = target && JSON.stringify(target);
    this.#viewName = concept ? "suggested" : "browse";
    this.#page = null;
    this.#undoStack = [];
    this.grid.setRows([], null);
    this.grid.isLoading = true;
    concept?.addEventListener("change", () => concept === this.concept && this.#renderControls());
    concept?.addEventListener("save", () => concept === this.concept && this.#handleSave());
    this.#renderControls();
  }

  #handleSave() {
    // The user may have navigated away, in which case the route's change event is still pending.
    if (JSON.stringify(getTarget()) !== this.#targetKey) return;
    replaceTarget({ concept: this.concept.name });
    this.#targetKey = JSON.stringify(getTarget());
    this.#estimatePanel.scheduleRefresh();
    refreshConceptList();
  }

  #showPage(page) {
    const rowCount = statusMonitor.current.count;
    this.#page = page;
    this.#viewName = page.viewName;
    this.#shouldReload = () => !page.rows.length && statusMonitor.current.count !== rowCount;
    this.grid.setRows(page.rows, this.concept);
    this.#renderControls();
    $("#grid-message").hidden = true;
    if (!page.rows.length) showEmptyPage(page);
  }

  #renderControls() {
    const { concept } = this;
    const isStartScreen = Object.keys(getTarget()).length === 0;
    document.body.dataset.screen = isStartScreen ? "start" : "concept";
    document.title = [concept?.name, $("#collection-name").textContent, "topclass"].filter(Boolean).join(" · ");
    $("#concept-name").textContent = concept?.name ?? getTarget().concept ?? "";
    $("#hint").textContent = this.#page?.rows.length ? this.#page.hint : "";
    $("#yes-count").textContent = formatNumber(concept?.countLabels(true) ?? 0);
    $("#no-count").textContent = formatNumber(concept?.countLabels(false) ?? 0);
    for (const tab of $$("#tabs button")) tab.ariaPressed = String(tab.value === this.#viewName);
    $("#tabs").disabled = concept === null;
    $("#concept-menu-button").disabled = concept === null;
    $("#export").disabled = !concept?.canTrain;
    $("#undo").disabled = this.#undoStack.length === 0;
    for (const button of $$("#next, #rest-yes, #rest-no")) button.disabled = !this.#page?.rows.length;
    this.grid.renderLabels();
  }
}

function showEmptyPage({ viewName, exclude }) {
  if (statusMonitor.isEmpty) {
    showGridMessage("No images yet", "Drop photos here, or run topclass add. They appear as they arrive.");
  } else if (exclude.length) {
    showGridMessage("That was the last page", "", "Back to the first page");
  } else {
    showGridMessage(VIEWS[viewName].emptyText, hasFilter() ? "A filter is in force. Remove it to see more." : "");
  }
}

function showGridMessage(title, text, buttonText = "") {
  const message = $("#grid-message");
  $("h2", message).textContent = title;
  $("p", message).textContent = text;
  Object.assign($("button", message), { textContent: buttonText, hidden: !buttonText });
  message.hidden = false;
}
