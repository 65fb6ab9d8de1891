// Formats values for display.

export const formatNumber = (number) => number.toLocaleString("en");
export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;
export const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const getBaseName = (path) => path.split(/[/\\]/).findLast(Boolean) ?? path;
export const getFileStem = (path) => getBaseName(path).replace(/(?<=.)\.\w{1,5}$/, "");

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)} ${count === 1 ? singular : plural}`;
}
