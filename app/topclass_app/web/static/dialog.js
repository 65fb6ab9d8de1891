// Opens modal forms. Closing a dialog aborts its requests, so Cancel also stops an action that has begun.

import { $, $$ } from "./dom.js";

/**
 * Shows `dialog` with its form reset.
 *
 * `onOpen(signal)` fills it in. `onSubmit(buttonValue, signal)` performs the action, and the dialog then closes
 * unless it returns false. An error from either is shown in the dialog. Resolves when the dialog has closed.
 */
export function openDialog(dialog, { onOpen = () => {}, onSubmit = () => {} } = {}) {
  const form = $("form", dialog);
  const controller = new AbortController();
  const { signal } = controller;
  form.reset();
  form.ariaBusy = "false";
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    const isDone = await runInDialog(dialog, () => onSubmit(event.submitter.value, signal));
    if (signal.aborted) return;
    form.ariaBusy = "false";
    if (isDone) dialog.close();
  };
  for (const button of $$("[data-close]", dialog)) button.onclick = () => dialog.close();
  runInDialog(dialog, () => onOpen(signal));
  dialog.showModal();
  dialog.scrollTop = 0;
  // Unlike "close", "beforetoggle" is dispatched synchronously, so no response can arrive before the abort.
  dialog.addEventListener("beforetoggle", () => controller.abort(), { once: true });
  return new Promise((resolve) => signal.addEventListener("abort", resolve));
}

/** Calls `action` and shows its error in `dialog`. Returns false if it throws or returns false. */
export async function runInDialog(dialog, action) {
  const output = $(".error-text", dialog);
  output.textContent = "";
  try {
    return (await action()) !== false;
  } catch (error) {
    if (error.name !== "AbortError") output.textContent = error.message;
    return false;
  }
}

/** Asks for confirmation of a destructive action, and calls `onConfirm` if it is given. */
export function confirmAction({ title, message, buttonText, onConfirm }) {
  const dialog = $("#confirm-dialog");
  $("h2", dialog).textContent = title;
  $(".hint", dialog).textContent = message;
  $(".danger", dialog).textContent = buttonText;
  return openDialog(dialog, { onSubmit: onConfirm });
}

/** Asks for one line of text, and passes it, trimmed, to `onSubmit`. */
export function promptText({ title, label, value, isRequired = true, onSubmit }) {
  const dialog = $("#prompt-dialog");
  const input = $("input", dialog);
  $("h2", dialog).textContent = title;
  $("label span", dialog).textContent = label;
  Object.assign(input, { defaultValue: value, required: isRequired });
  const closed = openDialog(dialog, { onSubmit: () => onSubmit(input.value.trim()) });
  input.select();
  return closed;
}
