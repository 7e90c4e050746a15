// Figures for people. What is not known is a dash.

const UNKNOWN = "–";

/** @param {number} value */
function short(value) {
  return String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

/** @param {number | null} bytes */
export function size(bytes) {
  if (bytes === null) return UNKNOWN;
  const step = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return `${short(bytes / 1024 ** step)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][step]}`;
}

/** @param {number | null} bytes */
export function bandwidth(bytes) {
  return bytes === null ? UNKNOWN : `${size(bytes)}/s`;
}

/** @param {number | null} value */
export function count(value) {
  return value === null ? UNKNOWN : Math.round(value).toLocaleString("en");
}

/** @param {number} value */
export function limit(value) {
  return count(value || null);
}

/** @param {number | null} microseconds */
export function latency(microseconds) {
  if (microseconds === null) return UNKNOWN;
  return microseconds < 1000 ? `${short(microseconds)} µs` : `${short(microseconds / 1000)} ms`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return whole ? `${Math.round((100 * part) / whole)}%` : UNKNOWN;
}

/** @param {number} unixSeconds */
export function moment(unixSeconds) {
  return new Date(unixSeconds * 1000).toLocaleString();
}

/**
 * Empty where no domain has a name, since the count of drives then says it all.
 * @param {Partial<Exposure>} pool
 */
export function domainVerdict({ domains = [], exposed_domains: exposed = [], survives_domain_loss: survives }) {
  if (!domains.length) return "";
  return survives ? "It survives the loss of any one failure domain."
    : `It does not survive the loss of failure domain ${exposed.join(" or ")}.`;
}
