// Questions to the binary.

// The token leaves the address at once, so that links can be shared without it.
if (location.hash.startsWith("#token=")) {
  sessionStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", "/");
}

/**
 * @template {keyof import("./types").Answers} Route
 * @param {Route} route
 * @param {object} [question]
 * @param {AbortSignal | null} [signal]
 * @returns {Promise<import("./types").Answers[Route]>}
 */
export async function ask(route, question = {}, signal = null) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
  const request = { method: "POST", headers, body: JSON.stringify(question), signal };
  const response = await fetch(`/api/${route}`, request).catch(() => {
    throw new Error("saihai does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
