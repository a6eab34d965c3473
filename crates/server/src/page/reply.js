// From a conversation to a request, and from the stream of chunks to a reply.

import { streamChat } from "./api.js";

/** Adds to `reply` as chunks arrive. It ends quietly when `signal` stops it. */
export async function receive(reply, turns, { system, fields }, signal, onChange) {
  const messages = turns.map(toMessage);
  if (system) messages.unshift({ role: "system", content: system });
  const meter = new Meter();
  let ending = null;
  try {
    for await (const { choices, timings } of streamChat({ ...fields, messages, stream: true }, signal)) {
      const { delta, finish_reason: reason } = choices?.[0] ?? {};
      reply.text += delta?.content ?? "";
      reply.reasoning += delta?.reasoning_content ?? "";
      if (delta?.content || delta?.reasoning_content) meter.count();
      if (timings) meter.timings = timings;
      if (reason === "length") ending = "Cut off at the token limit";
      reply.note = meter.describe();
      onChange();
    }
  } catch (error) {
    reply.wasCut = true;
    ending = signal.aborted ? "Stopped" : "Interrupted";
    if (!signal.aborted) throw error;
  } finally {
    reply.note = [ending, meter.describe()].filter(Boolean).join(" · ");
  }
}

function toMessage({ role, text, images = [] }) {
  if (images.length === 0) return { role, content: text };
  const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role, content: text ? [...parts, { type: "text", text }] : parts };
}

/** The server's timings come last. Until then a chunk counts as a token. */
class Meter {
  timings = null;
  chunks = 0;

  count() {
    this.latest = performance.now();
    this.first ??= this.latest;
    this.chunks++;
  }

  describe() {
    const tokens = this.timings?.predicted_n ?? this.chunks;
    const rate = this.timings?.predicted_per_second ?? ((this.chunks - 1) * 1000) / (this.latest - this.first);
    if (tokens === 0) return "";
    const count = tokens === 1 ? "1 token" : `${tokens} tokens`;
    return tokens > 1 && Number.isFinite(rate) ? `${count} · ${rate.toFixed(1)} tokens/s` : count;
  }
}
