// The form of any change, made from the API's own description of it.

import { Refusal, get, post } from "./api.js";
import { byId, element } from "./dom.js";
import { domainVerdict, size } from "./format.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));

/** @type {Description | undefined} */
let description;

/** @param {string} text */
export function notify(text) {
  const notice = byId("notice");
  notice.textContent = text;
  setTimeout(() => notice.textContent === text && notice.replaceChildren(), 5000);
}

/** @param {string} name */
function titleOf(name) {
  const words = name.replace(/_/g, " ").replace("iops", "IOPS");
  return words[0].toUpperCase() + words.slice(1);
}

/**
 * One that is optional is a new one, and cannot be recovered. A browser must not fill in either.
 * @param {string} name
 * @param {boolean} required
 */
function passphraseFields(name, required) {
  const common = { type: "password", autocomplete: "new-password", required };
  return [
    element("label", {}, "Passphrase", element("input", { ...common, name })),
    !required && element("label", {}, "Passphrase again", element("input", { ...common, name: `${name}_again` }),
      element("small", {}, "It encrypts the pool, and cannot be recovered")),
  ];
}

/**
 * @param {string} name
 * @param {Schema} schema
 * @param {boolean} required
 * @param {Arguments[string] | undefined} initial
 */
function field(name, schema, required, initial) {
  if (schema.format) return passphraseFields(name, required);
  const help = element("small", {}, schema.description);
  if (schema.type === "boolean") {
    const box = element("input", { name, type: "checkbox", checked: Boolean(initial) });
    return element("label.flag", {}, box, titleOf(name), help);
  }
  const text = initial === undefined ? "" : String(initial);
  const common = { name, required, autocapitalize: "none", autocomplete: "off", spellcheck: "false" };
  let control = element("input", { ...common, value: text });
  if (schema.enum) {
    control = element("select", common, ["", ...schema.enum].map((choice) =>
      element("option", { selected: choice === text }, choice)));
  } else if (schema.type === "array") {
    control = element("textarea", { ...common, rows: name === "drives" ? 6 : 2 }, text);
    help.append("; one on each line");
  }
  return element("label", {}, titleOf(name), control, help);
}

/** @param {string} passphrase */
async function digestOf(passphrase) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(passphrase));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * What is optional and was left alone is not sent, so it undoes nobody else's change.
 * @param {HTMLFormElement} form
 * @param {BodySchema} body
 * @param {Action} what
 */
async function collect(form, body, what) {
  /** @type {Arguments} */
  const values = { ...what.fixed };
  for (const [name, schema] of Object.entries(body.properties)) {
    const control = /** @type {HTMLInputElement | null} */ (form.elements.namedItem(name));
    if (!control) continue;
    const initial = (what.initial || {})[name];
    const text = control.value.trim();
    if (schema.type === "boolean") {
      if (control.checked !== Boolean(initial)) values[name] = control.checked;
    } else if (schema.format && control.value) {
      const again = /** @type {HTMLInputElement} */ (form.elements.namedItem(`${name}_again`) || control);
      if (again.value !== control.value) throw new Error("The two passphrases differ.");
      values[name] = await digestOf(control.value);
    } else if (!text && typeof initial === "number" && initial) {
      values[name] = 0;
    } else if (text && (body.required.includes(name) || text !== String(initial))) {
      values[name] = schema.type === "array" ? text.split(/\s*\n\s*/) : text;
    }
  }
  return values;
}

/**
 * @param {HTMLElement} place
 * @param {string} name
 */
function askForName(place, name) {
  const input = element("input", { name: "confirm", required: true, autocapitalize: "none", autocomplete: "off" });
  place.replaceChildren(element("label", {}, `This can lose data. To go ahead, type ${name}`, input));
  input.focus();
}

/** @param {Partial<Exposure> & {usable_bytes?: number, survives_drives?: number, token?: string, message?: string}} result */
function describeOutcome(result) {
  if (result.token) return `Copy it now. It is not shown again:\n${result.token}`;
  if (result.usable_bytes === undefined) return result.message || "It would work.";
  return `It would have ${size(result.usable_bytes)}, and survive the loss of ${result.survives_drives} of its drives. ` +
    domainVerdict(result);
}

/**
 * @param {BodySchema} body
 * @param {Action} what
 */
function fieldsOf(body, what) {
  const names = Object.keys(body.properties).filter((name) =>
    !["confirm", "dry_run"].includes(name) && !(name in (what.fixed || {})));
  /** @param {string} name */
  const make = (name) =>
    field(name, body.properties[name], body.required.includes(name), (what.initial || {})[name]);
  const shown = names.filter((name) => !what.shown || what.shown.includes(name) || body.required.includes(name));
  const folded = names.filter((name) => !shown.includes(name));
  return [
    shown.map(make),
    folded.length > 0 && element("details", {}, element("summary", {}, "More"), element("div", {}, folded.map(make))),
  ];
}

/**
 * @param {string} title
 * @param {Action} what
 */
export async function openForm(title, what) {
  description = description || /** @type {Description} */ (await get("openapi"));
  const { summary, requestBody } = description.paths[`/api/v1/${what.operation.replace(".", "/")}`].post;
  const body = requestBody.content["application/json"].schema;
  const subjects = Object.entries(what.fixed || {}).map(([name, value]) =>
    (["member", "members", "old"].includes(name) ? `drive ${value}` : String(value)));
  const [confirmation, outcome] = [element("div"), element("p", { role: "alert" })];
  const submit = element("button.primary", {}, title);
  const close = element("button", { type: "button" }, "Cancel");
  const form = /** @type {HTMLFormElement} */ (element("form", {},
    element("h2", { id: "dialog-title" }, subjects.length ? `${title}: ${subjects.join(", ")}` : title),
    element("p.faint", {}, `${summary}.`), fieldsOf(body, what), confirmation, outcome,
    element("div.row", {}, submit, "dry_run" in body.properties && element("button", { value: "dry" }, "Preview"), close)));

  close.onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    const isDry = event.submitter !== null && event.submitter.getAttribute("value") === "dry";
    submit.toggleAttribute("disabled", true);
    try {
      const values = await collect(form, body, what);
      const result = await post(what.operation, isDry ? { ...values, dry_run: true } : values) || {};
      if (isDry || result.token || result.message) {
        outcome.className = "";
        outcome.textContent = describeOutcome(result);
        close.textContent = "Close";
      } else {
        if (form.isConnected) dialog.close();
        notify(`${title}: done.`);
      }
    } catch (error) {
      outcome.className = "problem";
      outcome.textContent = /** @type {Error} */ (error).message;
      if (error instanceof Refusal && error.confirm) askForName(confirmation, error.confirm);
      if (!form.isConnected || !dialog.open) notify(`${title}: ${outcome.textContent}`);
    }
    submit.toggleAttribute("disabled", false);
  };

  if (body.required.includes("confirm")) askForName(confirmation, subjects[0]);
  dialog.replaceChildren(form);
  dialog.showModal();
}
