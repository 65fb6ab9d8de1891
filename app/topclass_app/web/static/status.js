// Polls the collection's status, and reports a stopped server, missing workers or a replaced collection.

import { ApiError, bindToCollection, fetchJson } from "./api.js";
import { $, sleep } from "./dom.js";
import { formatCount, getBaseName } from "./format.js";

const POLL_INTERVAL_MS = 2000;

/** Dispatches "update" after each status in which the collection can be searched. */
class StatusMonitor extends EventTarget {
  /** The latest response of /api/status. */
  current = null;

  /** Resolves once the first status has arrived, and keeps polling. */
  async start() {
    await this.refresh();
    while (this.current === null) {
      await sleep(POLL_INTERVAL_MS);
      await this.refresh();
    }
    bindToCollection(this.current.collection_id);
    this.#poll();
  }

  /** Whether the collection has no rows, as opposed to rows that no worker reports. */
  get isEmpty() {
    return this.current.count === 0 && !this.current.missing_shards?.length;
  }

  /** Throws a transient ApiError if a request would wait for a worker until its timeout. */
  requireWorkers() {
    if (this.current.missing_shards?.length) throw new ApiError("unavailable", "They appear when a worker is ready.");
  }

  async refresh() {
    try {
      this.current = await fetchJson("status");
    } catch (error) {
      if (error.code === "wrong_collection") showCollectionChanged();
      else showOutage(error.message);
      return;
    }
    const { name, count, missing_shards: missingShards } = this.current;
    Object.assign($("#collection-name"), { textContent: getBaseName(name), title: name });
    if (missingShards?.length) {
      $("#row-count").textContent = "No worker";
      const shards = formatCount(missingShards.length, "shard");
      showOutage(`Waiting for a worker to serve ${shards}. Start one with topclass worker; this page resumes by itself.`);
      return;
    }
    showOutage("");
    $("#row-count").textContent = formatCount(count, "image");
    this.dispatchEvent(new Event("update"));
  }

  async #poll() {
    for (;;) {
      await sleep(POLL_INTERVAL_MS);
      if (!document.hidden) await this.refresh();
    }
  }
}

function showOutage(message) {
  if ($("#outage").textContent !== message) $("#outage").textContent = message;
}

function showCollectionChanged() {
  const dialog = $("#changed-dialog");
  $("button", dialog).onclick = () => location.replace(location.pathname);
  dialog.showModal();
}

export const statusMonitor = new StatusMonitor();
