// Logging in, choosing the page, and keeping it live.

import { Refusal, get, post } from "./api.js";
import { byId, element, render, toneOf } from "./dom.js";
import { notify, openForm } from "./forms.js";
import { drawGraphs } from "./graphs.js";
import { advicePage, eventsPage, hostsPage, managerPage } from "./lists.js";
import { drivePage, overviewPage, poolPage } from "./pools.js";
import { volumePage, volumesPage } from "./volumes.js";

const POLL_MS = 400;

/** @type {Map<string, (scene: Scene) => Child>} */
const PAGES = new Map(Object.entries({
  "": overviewPage, volumes: volumesPage, hosts: hostsPage, events: eventsPage, advice: advicePage,
  manager: managerPage, pool: poolPage, drive: drivePage, volume: volumePage,
}));
const MENU = [["", "Overview"], ["volumes", "Volumes"], ["hosts", "Hosts"], ["events", "Events"],
  ["advice", "Advice"], ["manager", "Manager"]];

/** @type {Overview | undefined} */
let overview;
/** Why the overview is out of date, if it is. */
let problem = "";
/** @type {Record<string, string>} */
let input = {};

/**
 * @param {Overview} now
 * @param {string} page
 */
function header(now, page) {
  return element("div.row", {}, element("h1", {}, "lund"), element("span.faint", {}, `on ${now.host}`),
    element("nav.row", {}, MENU.map(([path, title]) =>
      element("a", { href: `#/${path}`, "aria-current": path === page && "page" }, title))),
    element("span.faint.end", {}, now.user, now.role !== "admin" && " (may only look)"),
    element("button", { id: "logout" }, "Log out"));
}

/** @param {Overview} now */
function banners(now) {
  if (problem) return [element("p.bad", {}, `${problem} What is shown is out of date.`)];
  return [
    ...(now.trouble && !now.alerts.some(({ severity }) => severity === "error") ? [element("p.bad", {}, now.trouble)] : []),
    ...now.alerts.map((alert) => element(`p.${toneOf(alert.severity)}`, {}, alert.message)),
    ...now.channels.filter(({ trouble }) => trouble).map(({ trouble }) => element("p.warn", {}, `Alerts are waiting. ${trouble}`)),
  ];
}

function draw() {
  const isLoggedIn = sessionStorage.getItem("token") !== null;
  byId("login").hidden = isLoggedIn;
  byId("console").hidden = !isLoggedIn;
  if (!isLoggedIn || !overview || document.hidden) return;

  const [page, ...names] = location.hash.slice(2).split("/");
  const warnings = banners(overview);
  document.title = `${warnings.length ? `(${warnings.length}) ` : ""}lund on ${overview.host}`;
  render(byId("header"), header(overview, page));
  render(byId("banners"), warnings);
  render(byId("page"), (PAGES.get(page) || overviewPage)({ overview, names, input }));
  drawGraphs();
}

function forgetSession() {
  sessionStorage.removeItem("token");
  location.reload();
}

async function refresh() {
  if (sessionStorage.getItem("token") && !document.hidden) {
    try {
      overview = await get("overview");
      problem = "";
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) forgetSession();
      problem = /** @type {Error} */ (error).message;
    }
  }
  setTimeout(refresh, POLL_MS);
  draw();
}

byId("login").onsubmit = async (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const typed = new FormData(form);
  try {
    const session = await post("login", { user: String(typed.get("user")).trim(), password: String(typed.get("password")) });
    sessionStorage.setItem("token", session.token);
    form.reset();
  } catch (error) {
    byId("login-problem").textContent = /** @type {Error} */ (error).message;
  }
};

// Elements are reused from one rendering to the next, so none has a listener of its own.
byId("console").onclick = ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.id === "logout") post("logout").then(forgetSession, forgetSession);
  if (target.dataset.action) {
    openForm(target.textContent || "", JSON.parse(target.dataset.action)).catch((error) => notify(error.message));
  }
  if (target.name) input[target.name] = target.value;
  draw();
};

byId("page").oninput = ({ target }) => {
  if (target instanceof HTMLInputElement) input = { [target.name]: target.value };
  draw();
};

window.addEventListener("answer", draw);
window.onhashchange = () => {
  input = {};
  byId("page").replaceChildren();
  draw();
  byId("page").focus({ preventScroll: true });
};

refresh();
