// The pages that are a list: events, advice, hosts, and the manager's own alerts and tokens.

import { latest } from "./api.js";
import { action, badge, card, element, table } from "./dom.js";
import { count, moment } from "./format.js";

/** @param {Record<string, string>} query */
export function eventsCard(query) {
  /** @type {{result?: Happening[], problem?: string}} */
  const { result, problem } = latest("events", query);
  return card("Events", null, table({ result: result && [...result].reverse(), problem }, "Nothing has happened.", {
    Time: (event) => moment(event.time),
    Severity: (event) => badge(event.severity),
    Event: (event) => [event.message, Number(event.count) > 1 && ` (${event.count} times)`],
  }));
}

export function eventsPage() {
  return eventsCard({ last: "300" });
}

export function advicePage() {
  /** @type {{result?: Finding[], problem?: string}} */
  const { result, problem } = latest("advise");
  const otherwise = result ? "Nothing holds the array back just now." : "Watching the load for a few seconds…";
  return card("Advice", null, result && result.length
    ? result.slice(0, 100).map((finding) =>
      element("div", {}, element("p", {}, finding.message), element("code.faint", {}, finding.command)))
    : element("p.faint", {}, problem || otherwise));
}

/** @param {Scene} scene */
export function hostsPage(scene) {
  /** @type {{result?: Host[], problem?: string}} */
  const hosts = latest("host.list", {}, 5000);
  return card("Hosts", action(scene, "New host", { operation: "host.create" }),
    table(hosts, "There is no host. Name one here, and then grant it a volume.", {
      Name: (host) => host.name,
      Addresses: (host) => host.addresses.join(", "),
      Volumes: (host) => count(host.grants.length),
      "": ({ name: host, addresses }) => element("div.row", {},
        action(scene, "Change", { operation: "host.set", fixed: { host }, initial: { address: addresses.join(", ") }, shown: [] }),
        action(scene, "Forget", { operation: "host.destroy", fixed: { host }, shown: ["revoke"] })),
    }));
}

/** @param {Scene} scene */
function tokensCard(scene) {
  /** @type {{result?: Token[], problem?: string}} */
  const tokens = latest("token.list", {}, 5000);
  return card("Tokens for scripts", action(scene, "New token", { operation: "token.create" }),
    table(tokens, "There is no token.", {
      Name: (token) => token.name,
      Role: (token) => token.role,
      Made: (token) => [moment(token.created_at), token.created_by && ` by ${token.created_by}`],
      "": ({ name }) => action(scene, "Revoke", { operation: "token.revoke", fixed: { name } }),
    }));
}

/** @param {Scene} scene */
export function managerPage(scene) {
  return [
    card("Alerts", action(scene, "Send a test", { operation: "alert.test" }),
      table({ result: scene.overview.channels }, "Alerts go nowhere. Set mail or webhook in manager.conf.", {
        Channel: (channel) => channel.name,
        Waiting: (channel) => count(channel.waiting),
        Trouble: (channel) => channel.trouble || "None",
      })),
    scene.overview.role === "admin" && tokensCard(scene),
  ];
}
