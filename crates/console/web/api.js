// Questions to the binary.

/** The token leaves the address at once, so that links can be shared without it. Every tab finds it in the storage. */
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return false;
  localStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", "/");
  return true;
}

/**
 * @template {keyof import("./types").Answers} Route
 * @param {Route} route
 * @param {object} [question]
 * @returns {Promise<import("./types").Answers[Route]>}
 */
export async function ask(route, question = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token") ?? ""}` };
  const request = { method: "POST", headers, body: JSON.stringify(question) };
  const response = await fetch(`/api/${route}`, request).catch(() => {
    throw new Error("saihai does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
