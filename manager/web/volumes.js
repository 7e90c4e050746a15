// The list of volumes, and the page of one.

import { latest } from "./api.js";
import { action, card, element, figures, link, table } from "./dom.js";
import { bandwidth, count, latency, limit, moment, size } from "./format.js";
import { graphs, spanSwitch } from "./graphs.js";

const PAGE_ROWS = 50;
/** For reports that lund has to make, and the manager does not have in memory. */
const RARELY_MS = 5000;
const LIMITS = ["min_iops", "max_iops", "burst_iops", "burst_seconds", "max_bandwidth"];

/**
 * @param {Scene} scene
 * @param {string} pool
 */
export function newVolume(scene, pool) {
  const initial = { volume: pool && `${pool}/` };
  return action(scene, "New volume", { operation: "volume.create", initial, shown: ["thick"] });
}

/**
 * @param {number} skip
 * @param {number} total
 */
function pager(skip, total) {
  return element("div.row", { hidden: total <= PAGE_ROWS && !skip },
    element("button", { name: "skip", value: Math.max(skip - PAGE_ROWS, 0), disabled: !skip }, "Previous"),
    element("button", { name: "skip", value: skip + PAGE_ROWS, disabled: skip + PAGE_ROWS >= total }, "Next"),
    element("span.faint", {}, `${count(skip + 1)} to ${count(Math.min(skip + PAGE_ROWS, total))} of ${count(total)}`));
}

/** @param {Scene} scene */
export function volumesPage(scene) {
  const { match = "", skip = "0" } = scene.input;
  const { pools } = scene.overview;
  const { result, problem } = latest("overview.volumes", { match: match.trim(), skip, count: String(PAGE_ROWS) });
  /** @type {BriefVolume[] | undefined} */
  const volumes = result && result.volumes;
  return card("Volumes",
    [element("input", { name: "match", type: "search", placeholder: "Filter", "aria-label": "Filter by name" }),
      newVolume(scene, pools.length === 1 ? pools[0].name : "")],
    table({ result: volumes, problem }, match ? "No volume has that in its name." : "There is no volume.", {
      Name: (volume) => link(`volume/${volume.name}`, volume.name),
      Size: (volume) => size(volume.size_bytes),
      Used: (volume) => size(volume.used_bytes),
      IOPS: (volume) => count(volume.now.iops),
      Bandwidth: (volume) => bandwidth(volume.now.bandwidth),
      Latency: (volume) => latency(volume.now.latency_us),
      Min: (volume) => limit(volume.min_iops),
      Max: (volume) => limit(volume.max_iops),
    }),
    pager(Number(skip), result ? result.total : 0));
}

/**
 * @param {Scene} scene
 * @param {Volume & BriefVolume} volume
 */
function summaryCard(scene, volume) {
  const fixed = { volume: volume.name };
  const initial = /** @type {Arguments} */ (Object.fromEntries(
    Object.entries(volume).filter(([, value]) => typeof value !== "object")));
  return card(volume.name, [
    action(scene, "Change QoS", { operation: "volume.set", fixed, initial, shown: LIMITS }),
    action(scene, "Resize", { operation: "volume.resize", fixed, shown: [] }),
    action(scene, "Destroy", { operation: "volume.destroy", fixed }),
  ], figures({
    Size: `${size(volume.size_bytes)}, ${volume.thick ? "thick" : "thin"}`,
    Used: size(volume.used_bytes),
    IOPS: count(volume.now.iops),
    Latency: latency(volume.now.latency_us),
    "Min IOPS": limit(volume.min_iops),
    "Max IOPS": limit(volume.max_iops),
    "Burst IOPS": limit(volume.burst_iops),
    Device: volume.device || false,
  }));
}

/**
 * @param {Scene} scene
 * @param {string} volume
 */
function snapshotsCard(scene, volume) {
  /** @type {{result?: Snapshot[], problem?: string}} */
  const { result, problem } = latest("snapshot.list", { of: volume }, RARELY_MS);
  const skip = Number(scene.input.skip || 0);
  const initial = { snapshots: `${volume}@${new Date().toISOString().slice(0, 16).replace(/[T:]/g, "-")}` };
  return card("Snapshots", action(scene, "Take snapshot", { operation: "snapshot.create", initial }),
    table({ result: result && [...result].reverse().slice(skip, skip + PAGE_ROWS), problem }, "It has none.", {
      Name: (snapshot) => snapshot.name,
      Taken: (snapshot) => moment(snapshot.created_at),
      Holds: (snapshot) => size(snapshot.used_bytes),
      "": ({ name: snapshot }) => element("div.row", {},
        action(scene, "Clone", { operation: "volume.clone", fixed: { snapshot }, shown: [] }),
        action(scene, "Roll back", { operation: "snapshot.rollback", fixed: { snapshot } }),
        action(scene, "Destroy", { operation: "snapshot.destroy", fixed: { snapshot } })),
    }),
    pager(skip, result ? result.length : 0));
}

/** @param {Scene} scene */
export function volumePage(scene) {
  const name = scene.names.join("/");
  /** @type {{result?: Volume, problem?: string}} */
  const { result: details, problem } = latest("volume.show", { volume: name }, RARELY_MS);
  const page = latest("overview.volumes", { volume: name }).result;
  /** @type {BriefVolume | undefined} */
  const live = page && page.volumes[0];
  if (!details || !live) {
    const otherwise = page && !live ? "There is no such volume just now." : "Asking lund…";
    return element("p", {}, problem || otherwise, " ", link("volumes", "All volumes"));
  }
  const volume = { ...details, ...live };
  return [
    summaryCard(scene, volume),
    card("Load", spanSwitch(scene), graphs(scene, { of: name }, volume)),
    snapshotsCard(scene, name),
    card("Access", action(scene, "Grant", { operation: "volume.grant", fixed: { volume: name } }),
      table({ result: volume.grants }, "No other host may use it. Name one under Hosts, and grant it here.", {
        Host: (grant) => grant.host,
        Access: (grant) => grant.access,
        "": ({ host }) => action(scene, "Revoke", { operation: "volume.revoke", fixed: { volume: name, host } }),
      }),
      table({ result: volume.users }, "Nobody uses it.", { "In use by": (user) => user })),
  ];
}
