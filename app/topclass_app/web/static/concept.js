// The client's copy of one concept. Labels change locally at once, and are then written to the server.
//
// A search starts as a draft, which is stored on its first write, so that browsing leaves no empty concepts.

import { fetchJson } from "./api.js";
import { enqueueWrite, waitForWrites } from "./write-queue.js";

const MAX_DERIVED_NAME_LENGTH = 60;
const MAX_IDS_PER_REQUEST = 5000;

/** Dispatches "change" when its local state changes, and "save" when a write has reached the server. */
export class Concept extends EventTarget {
  /** Row id to true (positive) or false (negative), oldest first. */
  labels = new Map();
  /** Images outside the collection, as {key, label, picture}. */
  examples = [];
  isStored = false;

  /** Creates a draft. `model` names a registered model that ranks the rows until the concept can train its own. */
  constructor({ name, text = null, model = null }) {
    super();
    this.name = name;
    this.text = text;
    this.model = model;
  }

  static async load(name, signal) {
    const concept = new Concept({ name });
    concept.isStored = true;
    await concept.reload(signal);
    return concept;
  }

  get path() {
    return `concepts/${encodeURIComponent(this.name)}`;
  }

  /** Whether the server can train a model: that needs a text or a positive. */
  get canTrain() {
    return this.text !== null || this.countLabels(true) > 0;
  }

  getIds(label) {
    return [...this.labels.keys()].filter((id) => this.labels.get(id) === label);
  }

  countLabels(label) {
    return this.getIds(label).length + this.examples.filter((example) => example.label === label).length;
  }

  /** Replaces the local state with the server's, which includes other users' labels. */
  async reload(signal) {
    await waitForWrites();
    if (!this.isStored) return;
    const { text, positives, negatives, examples } = await fetchJson(this.path, { signal });
    this.text = text;
    this.examples = examples;
    this.labels = new Map([...positives.map((id) => [id, true]), ...negatives.map((id) => [id, false])]);
    this.dispatchEvent(new Event("change"));
  }

  /** Applies `changes`, a Map from id to true, false or null (no label). They are reverted if the write fails. */
  async setLabels(changes) {
    const previous = new Map([...changes.keys()].map((id) => [id, this.labels.get(id) ?? null]));
    this.#applyLabels(changes);
    try {
      await this.#write(() => this.#sendLabels([...changes]));
    } catch (error) {
      this.#applyLabels(previous);
      throw error;
    }
  }

  /** Adds an image outside the collection, given as /api/describe returns it. */
  async addExample({ vector, picture, label = true }) {
    await this.#write(async () => {
      const { key } = await fetchJson(`${this.path}/examples`, { body: { vector, picture, label } });
      this.examples = [...this.examples.filter((example) => example.key !== key), { key, label, picture }];
    });
  }

  async removeExample(key) {
    await this.#write(async () => {
      await fetchJson(`${this.path}/examples/${encodeURIComponent(key)}`, { method: "DELETE" });
      this.examples = this.examples.filter((example) => example.key !== key);
    });
  }

  /** Changes `name` or `text`. */
  async update(changes) {
    await this.#write(async () => {
      const { name, text } = await fetchJson(this.path, { method: "PATCH", body: changes });
      Object.assign(this, { name, text });
    });
  }

  async importLabels(csvFile) {
    await this.#write(() => fetchJson(`${this.path}/labels.csv`, { body: csvFile }));
  }

  /** Stores a draft. Resolves when the server has all earlier changes. */
  async save() {
    await (this.isStored ? waitForWrites() : this.#write(async () => {}));
  }

  async delete() {
    await waitForWrites();
    if (this.isStored) await fetchJson(this.path, { method: "DELETE" });
  }

  async #write(send) {
    await enqueueWrite(async () => {
      if (!this.isStored) await this.#create();
      await send();
    });
    this.dispatchEvent(new Event("change"));
    this.dispatchEvent(new Event("save"));
  }

  /** Stores the draft under a free name, so that it never joins the labels of an existing concept. */
  async #create() {
    const baseName = deriveName(this.name);
    for (let number = 1; !this.isStored; number += 1) {
      const name = number === 1 ? baseName : `${baseName} ${number}`;
      try {
        this.name = (await fetchJson("concepts", { body: { name, text: this.text } })).name;
        this.isStored = true;
      } catch (error) {
        if (error.code !== "conflict") throw error;
      }
    }
  }

  async #sendLabels(entries) {
    for (let start = 0; start < entries.length; start += MAX_IDS_PER_REQUEST) {
      const batch = entries.slice(start, start + MAX_IDS_PER_REQUEST);
      const selectIds = (expected) => batch.filter(([, label]) => label === expected).map(([id]) => id);
      const body = { positives: selectIds(true), negatives: selectIds(false), remove: selectIds(null) };
      // A label is kept even if its row was deleted meanwhile.
      await fetchJson(`${this.path}/labels`, { body: { ...body, allow_missing: true } });
    }
  }

  #applyLabels(changes) {
    for (const [id, label] of changes) {
      this.labels.delete(id);
      if (label !== null) this.labels.set(id, label);
    }
    this.dispatchEvent(new Event("change"));
  }
}

/** Returns a valid concept name that resembles `text`. */
function deriveName(text) {
  const characters = [...text.replace(/[/\\\p{Cc}\s]+/gu, " ").replace(/^[. ]+/, "")];
  return characters.slice(0, MAX_DERIVED_NAME_LENGTH).join("").trim() || "Untitled";
}
