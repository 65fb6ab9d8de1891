// Sends writes in order, and retries one that fails transiently, so that an outage loses no label.

import { $, guardUnload, sleep } from "./dom.js";

const RETRY_INTERVAL_MS = 1000;

let tail = Promise.resolve();
let pendingCount = 0;

guardUnload(() => pendingCount > 0);

/** Calls the idempotent async function `write` after all earlier writes, and returns its result. */
export function enqueueWrite(write) {
  pendingCount += 1;
  if (pendingCount === 1) showState("saving", "Saving…");
  const result = tail.then(() => retryWrite(write));
  tail = result.then(
    () => finishWrite("saved", "Saved"),
    () => finishWrite("failed", "Not saved"),
  );
  return result;
}

/** Resolves when every write enqueued so far has succeeded or failed permanently. */
export const waitForWrites = () => tail;

async function retryWrite(write) {
  for (;;) {
    try {
      return await write();
    } catch (error) {
      if (!error.isTransient) throw error;
      showState("failed", "Not saved yet");
      await sleep(RETRY_INTERVAL_MS);
    }
  }
}

function finishWrite(className, text) {
  pendingCount -= 1;
  if (pendingCount === 0) showState(className, text);
}

function showState(className, textContent) {
  Object.assign($("#save-state"), { className, textContent });
}
