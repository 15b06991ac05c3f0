// The server's routes. Addresses are relative, so the page also works behind a proxy's prefix.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

async function request(path, query, signal) {
  const headers = token.get() ? { authorization: `Bearer ${token.get()}` } : {};
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal });
  if (!reply.ok) throw Object.assign(new Error((await reply.json()).error), { status: reply.status });
  return reply;
}

export const get = async (path, query = {}) => (await request(path, query)).json();

/** Calls back when a list of this user's is published. EventSource would do, but it cannot send a token. */
export async function watch(user, signal, onList) {
  while (!signal.aborted) {
    try {
      const reader = (await request("stream", { user }, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
      for (let part; !(part = await reader.read()).done; ) if (part.value.includes("data:")) onList();
    } catch {
      // The header already says when the server is away.
    }
    await new Promise((resolve) => setTimeout(resolve, 3000));
  }
}
