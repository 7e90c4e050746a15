// Calls to the manager. The session lives in this tab alone, and no cookie carries it.

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{message: string, confirm?: string}} error
   */
  constructor(status, error) {
    super(error.message);
    this.status = status;
    this.confirm = error.confirm;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
async function send(path, options) {
  const headers = {
    Authorization: `Bearer ${sessionStorage.getItem("token")}`,
    "Content-Type": "application/json",
  };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("lund-manager does not answer. That says nothing about the array.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return "result" in answer ? answer.result : answer;
}

/**
 * @param {string} operation
 * @param {Record<string, string>} query
 * @param {number} patienceMs
 */
export function get(operation, query = {}, patienceMs = 5000) {
  const abort = new AbortController();
  setTimeout(() => abort.abort(), patienceMs);
  const path = `${operation.replace(".", "/")}?${new URLSearchParams(query)}`;
  return send(path, { signal: abort.signal });
}

/** @type {Map<string, {result?: any, problem?: string, dueAt: number, wantedAt: number}>} */
const answers = new Map();

/**
 * The last answer to a report, which is asked again in the background once it is `everyMs` old. So
 * a slow one holds up nothing else on the page.
 * @param {string} operation
 * @param {Record<string, string>} query
 * @param {number} everyMs
 * @returns {{result?: any, problem?: string}}
 */
export function latest(operation, query = {}, everyMs = 900) {
  for (const [key, unused] of answers) {
    if (unused.wantedAt < performance.now() - 5000) answers.delete(key);
  }
  const key = JSON.stringify([operation, query]);
  const answer = answers.get(key) || { dueAt: 0, wantedAt: 0 };
  answers.set(key, answer);
  answer.wantedAt = performance.now();
  if (answer.dueAt <= performance.now()) {
    answer.dueAt = Infinity;
    get(operation, query, 35000)
      .then((result) => ({ result, problem: undefined }))
      .catch((error) => ({ result: undefined, problem: error.message }))
      .then((outcome) => {
        Object.assign(answer, outcome, { dueAt: performance.now() + (outcome.problem ? 1000 : everyMs) });
        window.dispatchEvent(new Event("answer"));
      });
  }
  return answer;
}

/**
 * @param {string} operation
 * @param {Arguments} body
 */
export async function post(operation, body = {}) {
  const result = await send(operation.replace(".", "/"), { method: "POST", body: JSON.stringify(body) });
  for (const answer of answers.values()) {
    if (answer.dueAt !== Infinity) answer.dueAt = 0;
  }
  return result;
}
