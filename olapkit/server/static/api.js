// Calls of the HTTP API. Addresses are relative, so the page also works below a proxy's path.

/** An address under this page. It leaves out any password that the page's own address has. */
export const address = (path) => new URL(path, location.origin + location.pathname).href;

async function send(name, question, signal) {
  const body = question && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(question),
  };
  const response = await fetch(address(`api/${name}`), { ...body, signal }).catch((error) => {
    throw signal?.aborted ? error : failure("The server does not answer.", "start it again.");
  });
  if (response.ok) return response;
  const { cause, fix } = await response.json().catch(() => ({}));
  throw failure(cause ?? `The server answered with status ${response.status}.`, fix);
}

export const failure = (cause, fix) => Object.assign(new Error(cause), { fix });

export async function ask(name, question, signal) {
  const response = await send(name, question, signal);
  const isJson = response.headers.get("Content-Type").includes("json");
  return isJson ? response.json() : response.text();
}

/** Save a result as a file. A refusal is thrown, where a plain link would save it as the file. */
export async function save(name, question, format) {
  const response = await send(name, { ...question, format });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = `${question.cube}.${format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** A source of signals, each of which cancels the one before, so no late answer is shown. */
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
