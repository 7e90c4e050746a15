// Building the page. Text only ever becomes a text node or an attribute, and never markup.

/**
 * @param {string} tag With classes, as in "div.row.end".
 * @param {Record<string, string | number | boolean | undefined>} attributes
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
export function element(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  if (classes.length) node.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) node.setAttribute(key, value === true ? "" : String(value));
  }
  node.append(...nodesOf(children));
  return node;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [document.createTextNode(String(child))] : [];
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of Array.from(fresh.attributes)) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

/**
 * Changes only what differs, so that focus, selections and scrolling stay. An element with
 * `data-keep` is left to whoever draws in it, for as long as that value stays.
 * @param {Element} parent
 * @param {Child} children
 */
export function render(parent, children) {
  const nodes = nodesOf(children);
  nodes.forEach((fresh, i) => {
    const old = parent.childNodes[i];
    if (!old) {
      parent.append(fresh);
    } else if (old instanceof Text && fresh instanceof Text) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else if (!(old instanceof HTMLElement && fresh instanceof HTMLElement) ||
               old.tagName !== fresh.tagName || old.dataset.keep !== fresh.dataset.keep) {
      old.replaceWith(fresh);
    } else if (!old.dataset.keep) {
      copyAttributes(old, fresh);
      render(old, Array.from(fresh.childNodes));
    }
  });
  while (parent.childNodes.length > nodes.length) parent.childNodes[nodes.length].remove();
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} state */
export function toneOf(state) {
  if (["healthy", "online", "ready", "done"].includes(state)) return "good";
  if (["failed", "missing", "suspended", "error", "failing"].includes(state)) return "bad";
  return state === "info" ? "plain" : "warn";
}

/** @param {string} state */
export function badge(state) {
  return element(`span.badge.${toneOf(state)}`, {}, state);
}

/**
 * @param {string} path
 * @param {Child} text
 */
export function link(path, text) {
  return element("a", { href: `#/${path}` }, text);
}

/**
 * @param {Child} title
 * @param {Child} tools
 * @param {Child[]} content
 */
export function card(title, tools, ...content) {
  return element("section.card", {},
    element("div.row", {}, element("h2.row", {}, title), element("div.row.end", {}, tools)), content);
}

/** @param {Record<string, Child>} values Those that are false are left out. */
export function figures(values) {
  return element("dl.figures", {}, Object.entries(values).map(([name, value]) =>
    value !== false && element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

/**
 * @template Row
 * @param {{result?: Row[], problem?: string}} answer
 * @param {string} ifEmpty
 * @param {Record<string, (row: Row) => Child>} columns
 */
export function table({ result, problem }, ifEmpty, columns) {
  if (!result || !result.length) return element("p.faint", {}, problem || (result ? ifEmpty : "Asking lund…"));
  return element("div.scroll", {}, element("table", {},
    element("thead", {}, element("tr", {}, Object.keys(columns).map((title) => element("th", {}, title)))),
    element("tbody", {}, result.map((row) =>
      element("tr", {}, Object.values(columns).map((cell) => element("td", {}, cell(row))))))));
}

/**
 * A button that opens a form, for those who may change things.
 * @param {Scene} scene
 * @param {string} title
 * @param {Action} what
 */
export function action(scene, title, what) {
  return scene.overview.role === "admin" && element("button", { "data-action": JSON.stringify(what) }, title);
}
