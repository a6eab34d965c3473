// How a turn looks. A turn has `role` and `text`; a user's also `images`, and a reply `reasoning` and `note`.

import { copyText, element, updateChildren } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

export function userView({ text, images }) {
  return element("article", { className: "user" }, [
    element("h2", { className: "unseen" }, ["You"]),
    ...images.map(({ name, url }) => element("img", { src: url, alt: name })),
    element("p", { dir: "auto" }, [text]),
  ]);
}

export class ReplyView {
  summary = element("summary");
  reasoning = element("div", { className: "markdown" });
  details = element("details", {}, [this.summary, this.reasoning]);
  answer = element("div", { className: "markdown answer" });
  note = element("span", { className: "note" });
  node = element("article", { className: "reply" }, [
    element("h2", { className: "unseen" }, ["Reply"]),
    this.details,
    this.answer,
    element("div", { className: "tools" }, [
      element("button", { type: "button", className: "copy", ariaLabel: "Copy reply" }, ["Copy"]),
      element("button", { type: "button", className: "again" }, ["Regenerate"]),
      this.note,
    ]),
  ]);

  constructor(turn) {
    this.turn = turn;
    this.details.addEventListener("toggle", () => this.update(this.isRunning));
    this.node.addEventListener("click", ({ target }) => target.matches(".copy") && this.copy(target));
    this.update(false);
  }

  update(isRunning) {
    const { text, reasoning, note } = this.turn;
    this.isRunning = isRunning;
    this.node.ariaBusy = String(isRunning);
    this.details.hidden = !reasoning.trim();
    this.summary.textContent = isRunning && !text ? "Thinking…" : "Reasoning";
    if (this.details.open) updateChildren(this.reasoning, renderMarkdown(reasoning));
    updateChildren(this.answer, renderMarkdown(text));
    this.note.textContent = note;
  }

  async copy(button) {
    const text = button.closest(".code")?.querySelector("code").textContent ?? this.turn.text;
    button.textContent = await copyText(text).then(() => "Copied", () => "Can't copy");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
}
