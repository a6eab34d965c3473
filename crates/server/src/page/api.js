// Requests to the server. Paths are relative, so that the page also works below a proxy's prefix.

import { thisDevice, thisTab } from "./storage.js";

let key = thisTab.get("key") ?? thisDevice.get("key");

export const hasKey = () => key !== null;

/** `null` forgets it. */
export function setKey(value, remember = false) {
  key = value;
  thisTab.set("key", value);
  thisDevice.set("key", remember ? value : null);
}

export class KeyNeeded extends Error {}
/** The server is still loading its model. */
export class Unavailable extends Error {}

export async function fetchProps() {
  return (await request("props")).json();
}

/** The chunks of a streamed chat completion. */
export async function* streamChat(body, signal) {
  const response = await request("v1/chat/completions", { method: "POST", body: JSON.stringify(body), signal });
  for await (const line of lines(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new Error(sentence(chunk.error.message));
    yield chunk;
  }
  throw new Error("The connection was lost before the reply ended.");
}

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, and the server reads them as UTF-8.
  if (hasKey()) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server can't be reached. Check that it is running.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new KeyNeeded("This server needs an API key.");
  const body = await response.json().catch(() => null);
  const Failure = response.status === 503 ? Unavailable : Error;
  throw new Failure(sentence(body?.error?.message ?? `the server answered with status ${response.status}`));
}

/** It ends early if the connection breaks. */
async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const whole = (partial + value).split("\n");
    partial = whole.pop();
    yield* whole;
  }
}

const sentence = (message) => String(message).replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
