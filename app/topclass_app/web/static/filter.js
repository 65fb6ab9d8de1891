// Converts between the API's `where` objects and what the user types and reads.

import { parseJson } from "./api.js";
import { formatValue } from "./format.js";

const OPERATOR_TEXT = { in: "is", ne: "is not", gt: ">", gte: "≥", lt: "<", lte: "≤" };
const LITERAL_PATTERN = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?)$/;

/** Returns one {name, text} for each attribute of `where`. */
export function formatFilter(where) {
  return Object.entries(where).map(([name, condition]) => {
    const tests = Object.entries(normalizeCondition(condition)).map(([operator, operand]) => {
      if (operator === "missing") return operand ? "is missing" : "is present";
      const values = new Set([operand].flat().map(formatValue));
      return `${OPERATOR_TEXT[operator] ?? operator} ${[...values].join(" or ")}`;
    });
    return { name, text: `${name} ${tests.join(" and ")}` };
  });
}

/** Returns `where` with `condition` on the attribute `name`, in addition to its other operators. */
export function addCondition(where, name, condition) {
  const existing = Object.hasOwn(where, name) ? normalizeCondition(where[name]) : {};
  return { ...where, [name]: { ...existing, ...condition } };
}

/** Returns the values that the lines of `text` can mean: 17 matches both the number and the string. */
export function parseValues(text) {
  const lines = text.split("\n").map((line) => line.trim()).filter(Boolean);
  return lines.flatMap((line) => (LITERAL_PATTERN.test(line) ? [parseJson(line), line] : [line]));
}

/** Returns the bound that `text` means. It stays a string if the attribute holds strings, as dates do. */
export function parseBound(text, isStringAttribute) {
  return !isStringAttribute && LITERAL_PATTERN.test(text) ? parseJson(text) : text;
}

function normalizeCondition(condition) {
  return condition?.constructor === Object ? condition : { in: condition };
}
