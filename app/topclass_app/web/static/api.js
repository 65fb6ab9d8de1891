// Sends requests to the server. Every failure becomes an ApiError whose message can be shown to the user.

const COLLECTION_HEADER = "Topclass-Collection-Id";
const TRANSIENT_CODES = new Set(["network", "unavailable", "broker"]);
const NETWORK_MESSAGE = "The server does not answer. Check that topclass serve is running.";

let collectionId = null;

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }

  /** Whether the same request may succeed later. */
  get isTransient() {
    return TRANSIENT_CODES.has(this.code);
  }
}

/** Makes the server refuse all later requests if it serves a collection other than `id`. */
export function bindToCollection(id) {
  collectionId = id;
}

/** Sends a request to `api/{path}` and returns the successful Response. A Blob is sent raw, any other body as JSON. */
export async function fetchResponse(path, { body, method = body === undefined ? "GET" : "POST", signal } = {}) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const headers = new Headers(isJson ? { "Content-Type": "application/json" } : {});
  if (collectionId !== null) headers.set(COLLECTION_HEADER, collectionId);
  const request = fetch(`api/${path}`, { method, signal, headers, body: isJson ? JSON.stringify(body) : body });
  const response = await translateNetworkError(request, signal);
  if (response.ok) return response;
  // A body that is not JSON comes from a proxy in front of the server.
  const { error } = await translateNetworkError(response.json(), signal);
  throw new ApiError(error.code, `${error.message.charAt(0).toUpperCase()}${error.message.slice(1)}.`);
}

/** Like `fetchResponse`, but returns the decoded JSON body. */
export async function fetchJson(path, options = {}) {
  const response = await fetchResponse(path, options);
  return parseJson(await translateNetworkError(response.text(), options.signal));
}

/** Parses JSON. An integer that a Number would round becomes a raw JSON value, which keeps its digits. */
export function parseJson(text) {
  return JSON.parse(text, (key, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
    return isRounded ? JSON.rawJSON(context.source) : value;
  });
}

async function translateNetworkError(promise, signal) {
  try {
    return await promise;
  } catch {
    throw new ApiError("network", NETWORK_MESSAGE);
  } finally {
    signal?.throwIfAborted();
  }
}

/** Allows one request at a time: starting one aborts the previous, so a stale response is never shown. */
export class LatestRequest {
  #controller = null;

  /** Aborts the previous request, and returns the signal for the next. */
  start() {
    this.abort();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }

  abort() {
    this.#controller?.abort();
  }
}
