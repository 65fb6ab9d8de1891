// Shows short messages in an overlay, so that they never shift the layout.

import { $, createElement, createIcon } from "./dom.js";

const NOTICE_DURATION_MS = 5000;

export function showNotice(message) {
  const notice = appendNotice(message, "notice");
  setTimeout(() => notice.remove(), NOTICE_DURATION_MS);
}

/** Shows `error` until it is dismissed. Aborted requests and repeated messages are ignored. */
export function showError(error) {
  const isShown = [...$("#notices").children].some((notice) => notice.textContent === error.message);
  if (error.name !== "AbortError" && !isShown) appendNotice(error.message, "notice error");
}

/** Returns an event handler that calls the async function `action`, and shows its error. */
export function reportErrors(action) {
  return (...parameters) => action(...parameters).catch(showError);
}

function appendNotice(message, className) {
  const button = createElement("button", { className: "quiet icon", ariaLabel: "Dismiss" }, createIcon("cross"));
  const notice = createElement("div", { className }, createElement("span", {}, message), button);
  button.onclick = () => notice.remove();
  $("#notices").append(notice);
  return notice;
}
