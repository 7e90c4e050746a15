// The overview, and the pages of a pool and of a drive.

import { action, badge, card, element, figures, link, toneOf } from "./dom.js";
import { bandwidth, count, domainVerdict, latency, percent, size } from "./format.js";
import { graphs, spanSwitch } from "./graphs.js";
import { eventsCard } from "./lists.js";
import { newVolume } from "./volumes.js";

/** @param {Drive} drive */
function stateOf(drive) {
  if (drive.state !== "online") return drive.state;
  if (drive.smart && drive.smart.health === "failing") return "failing";
  return drive.leaving ? "leaving" : "online";
}

/**
 * False if it is a domain by itself.
 * @param {Drive} drive
 */
function domainOf(drive) {
  return drive.domain !== drive.path && (drive.domain || false);
}

/** @param {Pool} pool */
function shelf(pool) {
  return element("div.shelf", {}, pool.drives.map((drive) => {
    const role = drive.role === "data" && pool.spans > 1 ? `span ${drive.span}` : drive.role;
    return element(`a.drive.${toneOf(stateOf(drive))}`, { href: `#/drive/${pool.name}/${drive.id}`, title: drive.path },
      element("strong", {}, drive.path.split("/").pop() || drive.path),
      element("small", {}, `${role}, ${size(drive.size_bytes)}`),
      domainOf(drive) && element("small", {}, `in ${drive.domain}`),
      element("span", {}, stateOf(drive)));
  }));
}

/**
 * @param {Scene} scene
 * @param {Pool} pool
 */
function tasks(scene, pool) {
  return pool.tasks.filter((task) => !["done", "cancelled"].includes(task.state)).map((task) => {
    const fixed = { pool: pool.name, kind: task.kind };
    return element("div", {},
      element("div.row", {}, element("strong", {}, task.kind), badge(task.state),
        element("span", {}, percent(task.done_bytes, task.total_bytes),
          task.seconds_left !== null && `, ${Math.ceil(task.seconds_left / 60)} min left`),
        element("span.faint", {}, task.note),
        task.state === "running" && action(scene, "Pause", { operation: "task.pause", fixed }),
        task.state === "paused" && action(scene, "Resume", { operation: "task.resume", fixed })),
      element("progress", { value: task.done_bytes, max: task.total_bytes || 1, "aria-label": task.kind }));
  });
}

/** @param {Point} now */
function rates(now) {
  return { IOPS: count(now.iops), Bandwidth: bandwidth(now.bandwidth), Latency: latency(now.latency_us) };
}

/**
 * @param {Scene} scene
 * @param {Pool} pool
 * @param {Child} tools
 */
function poolCard(scene, pool, tools) {
  const { cache, name } = pool;
  return card([link(`pool/${name}`, name), badge(pool.state)],
    [pool.locked && action(scene, "Unlock", { operation: "pool.unlock", fixed: { pool: name } }), tools],
    element("p.problem", { hidden: !pool.reason }, pool.reason),
    element("p", { hidden: !domainVerdict(pool) }, domainVerdict(pool)),
    figures({
      Level: `RAID ${pool.level}`,
      "Can still lose": `${pool.survives_drives} drive${pool.survives_drives === 1 ? "" : "s"}`,
      Controller: pool.controller,
      Volumes: count(pool.volume_count),
      ...rates(pool.now),
      Cache: cache ? cache.mode : false,
      "Cache hits": cache ? percent(cache.hits, cache.hits + cache.misses) : false,
      "Only in the cache": cache ? size(cache.dirty_bytes) : false,
      "Lost blocks": pool.lost_blocks > 0 && count(pool.lost_blocks),
    }),
    element("label", {}, element("small", {}, `${size(pool.used_bytes)} of ${size(pool.usable_bytes)} used`),
      element("meter", { value: pool.used_bytes, max: pool.usable_bytes, low: 0.8 * pool.usable_bytes,
        high: 0.9 * pool.usable_bytes, optimum: 0 })),
    shelf(pool), tasks(scene, pool));
}

/** @param {Scene} scene */
export function overviewPage(scene) {
  const { controllers, pools, trouble } = scene.overview;
  return [
    card("Controllers", action(scene, "New pool", { operation: "pool.create", initial: { level: "6" }, shown: [] }),
      element("div.row", { id: "controllers" }, controllers.map((controller) =>
        element("span.row", {}, element("strong", {}, controller.name), badge(controller.state))),
      controllers.length < 2 && element(`span.badge.${controllers.length ? "warn" : "bad"}`, {},
        controllers.length ? "no standby" : "none answers"))),
    element("p.faint", { hidden: pools.length > 0 || trouble !== null }, "There is no pool yet."),
    pools.map((pool) => {
      const section = poolCard(scene, pool, newVolume(scene, pool.name));
      if (pools.length <= 3) section.append(graphs(scene, { of: pool.name }));
      return section;
    }),
    eventsCard({ last: "6" }),
  ];
}

/** @param {Scene} scene */
export function poolPage(scene) {
  const pool = scene.overview.pools.find(({ name }) => name === scene.names[0]);
  if (!pool) return element("p", {}, "There is no such pool just now.");
  const fixed = { pool: pool.name };
  return [
    poolCard(scene, pool, newVolume(scene, pool.name)),
    element("div.row", {},
      action(scene, "Hand over", { operation: "pool.handover", fixed, shown: [] }),
      action(scene, "Add drives", { operation: "pool.grow", fixed, shown: ["drives"] }),
      action(scene, "Add spare", { operation: "spare.add", fixed, shown: [] }),
      action(scene, "Add cache", { operation: "cache.add", fixed, shown: ["mode"] }),
      action(scene, "Change level", { operation: "pool.migrate", fixed, shown: ["level"] }),
      action(scene, "Scrub", { operation: "pool.scrub", fixed, shown: [] }),
      action(scene, "Destroy", { operation: "pool.destroy", fixed })),
    card("Load", spanSwitch(scene), graphs(scene, { of: pool.name })),
    eventsCard({ ...fixed, last: "20" }),
  ];
}

/**
 * @param {Scene} scene
 * @param {string} pool
 * @param {Drive} drive
 */
function driveActions(scene, pool, drive) {
  const member = String(drive.id);
  const operation = drive.role === "cache" ? "cache.replace" : "drive.replace";
  return [
    drive.role !== "spare" && action(scene, "Replace", { operation, fixed: { pool, old: member }, shown: ["new"] }),
    drive.state === "online"
      ? action(scene, "Take out of service", { operation: "drive.fail", fixed: { pool, member } })
      : action(scene, "Put back", { operation: "drive.online", fixed: { pool, member } }),
    action(scene, "Set domain", { operation: "drive.set", fixed: { pool, members: [member] } }),
  ];
}

/** @param {Scene} scene */
export function drivePage(scene) {
  const [name, id] = scene.names;
  const pool = scene.overview.pools.find((each) => each.name === name);
  const drive = pool && pool.drives.find((each) => String(each.id) === id);
  if (!drive) return element("p", {}, "There is no such drive just now. See ", link(`pool/${name}`, name), ".");
  const celsius = drive.smart && drive.smart.temperature_celsius;
  return [
    card([drive.path, badge(stateOf(drive))], driveActions(scene, name, drive), figures({
      Pool: link(`pool/${name}`, name),
      Role: drive.role,
      "Failure domain": domainOf(drive),
      Trouble: drive.trouble || false,
      Size: size(drive.size_bytes),
      Model: drive.model || false,
      Serial: drive.serial || false,
      Temperature: celsius !== null && `${celsius} °C`,
      "I/O errors": count(drive.read_errors + drive.write_errors),
      "Wrong blocks": count(drive.checksum_errors),
      ...rates(drive.now),
    })),
    card("Load", spanSwitch(scene), graphs(scene, { of: name, drive: id })),
  ];
}
