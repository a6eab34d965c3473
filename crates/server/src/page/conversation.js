// The turns on the page, and the one reply that may be running.

import { byId } from "./dom.js";
import { receive } from "./reply.js";
import { currentSettings } from "./settings.js";
import { thisTab } from "./storage.js";
import { ReplyView, userView } from "./turn.js";

/** A reader who is within this many pixels of the end is following the reply. */
const NEAR_THE_END = 48;

export class Conversation {
  turns = [];
  /** Stops the running reply. */
  controller = null;
  list = byId("turns");
  scroller = byId("scroller");

  constructor() {
    for (const turn of thisTab.get("turns") ?? []) {
      this.push(turn, turn.role === "user" ? userView(turn) : new ReplyView(turn).node);
    }
    addEventListener("pagehide", () => thisTab.set("turns", this.turns));
  }

  get isRunning() {
    return this.controller !== null;
  }

  ask(text, images) {
    const turn = { role: "user", text, images };
    this.push(turn, userView(turn));
  }

  /** Takes the last turn back if it is `role`'s, and gives it. */
  takeBack(role) {
    if (this.turns.at(-1)?.role !== role) return null;
    this.list.lastChild.remove();
    return this.turns.pop();
  }

  /** Answers the last question, in place of any earlier reply, and gives the text as it is shown. */
  async answer() {
    this.takeBack("assistant");
    const [history, reply] = [[...this.turns], { role: "assistant", text: "", reasoning: "", note: "" }];
    const view = new ReplyView(reply);
    let frame = null;
    const show = (isRunning) => {
      cancelAnimationFrame(frame);
      frame = null;
      const { scrollHeight, scrollTop, clientHeight } = this.scroller;
      view.update(isRunning);
      if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) this.scrollToEnd();
    };
    const showSoon = () => (frame ??= requestAnimationFrame(() => show(true)));
    view.update(true);
    this.push(reply, view.node);
    this.controller = new AbortController();
    try {
      await receive(reply, history, currentSettings(), this.controller.signal, showSoon);
    } finally {
      this.controller = null;
      show(false);
      if (reply.wasCut && !reply.text && !reply.reasoning) this.takeBack("assistant");
    }
    return view.answer.innerText;
  }

  stop() {
    this.controller?.abort();
  }

  clear() {
    this.stop();
    this.turns = [];
    this.list.replaceChildren();
  }

  push(turn, node) {
    this.turns.push(turn);
    this.list.append(node);
    this.scrollToEnd();
  }

  scrollToEnd() {
    this.scroller.scrollTop = this.scroller.scrollHeight;
  }
}
