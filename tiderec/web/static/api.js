// The server's routes. Addresses are relative and ids go in the query, so both survive a proxy's prefix.
// No connection is held open: a browser allows six to one server, over all its tabs.

const PATIENCE_MS = 30_000;

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value.replace(/\p{Cc}/gu, "").trim()),
};

/** A header holds bytes, and the server compares those of the token's UTF-8. */
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** An array repeats its name, and null is left out. */
export const queryOf = (fields) =>
  new URLSearchParams(Object.entries(fields).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one])));

/** The reply's `headers`, and its `body`: JSON, or a file if a `format` was asked for. An error has the reply's `status`. */
export async function send(path, fields = {}, patience = PATIENCE_MS) {
  const headers = token.get() ? { authorization: `Bearer ${asBytes(token.get())}` } : {};
  const reply = await fetch(`${path}?${queryOf(fields)}`, { headers, signal: AbortSignal.timeout(patience) }).catch(() => null);
  const body = await (reply?.ok && fields.format ? reply.blob() : reply?.json())?.catch(() => null); // a proxy's error page is not JSON
  if (reply?.ok && body) return { body, headers: reply.headers };
  const cause = body?.error ?? (reply && !reply.ok ? `the reply was ${reply.status} ${reply.statusText}` : "the server did not answer");
  throw Object.assign(new Error(cause), { status: reply?.status });
}

export const get = async (...question) => (await send(...question)).body;

export const listOf = (user, feed, fields = {}) => get(`users/-/${encodeURIComponent(feed)}`, { id: user, ...fields });

/** What the catalogue has on an item, or null. */
export const itemFacts = (id) => get("items/-", { id }).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
