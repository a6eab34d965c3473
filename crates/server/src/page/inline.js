// Markdown within a paragraph: code, emphasis and links. It takes one pass, so no text can make it slow.

import { element } from "./dom.js";

const MAX_OPEN_MARKS = 32;

const TOKEN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`+)/,
    // Models write <br> in tables, which have no other line break.
    /(?<lineBreak>\\?\n|<br ?\/?>)/,
    /&(?<entity>amp|lt|gt|quot|nbsp);/,
    /<(?<bracketed>(?:https?:\/\/|mailto:)[^\s<>]+)>/,
    /(?<address>\bhttps?:\/\/(?:[^\s<>()[\]`*"，。）]|\([^\s<>()]{0,200}\))+)/,
    /(?<opening>!?\[)/,
    /\](?:\(<?(?<target>(?:[^\s<>()]|\([^\s<>()]{0,200}\)){0,2000})>?(?: "[^"]{0,200}")?\))?/,
    /(?<run>\*{1,3}|_{1,3}|~~)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', nbsp: "\u00A0" };
const WORD = /[\p{L}\p{N}]/u;

/** The nodes and strings of a paragraph. */
export function renderInline(text) {
  const paragraph = new Paragraph(text);
  while (paragraph.step());
  return paragraph.items;
}

class Paragraph {
  items = [];
  /** Marks that may still be closed, each with the place in `items` where it stands as plain text. */
  open = [];
  /** The lengths of runs of backticks that don't occur again. */
  unmatched = new Set();
  at = 0;

  constructor(text) {
    this.text = text;
  }

  step() {
    TOKEN.lastIndex = this.at;
    const match = TOKEN.exec(this.text);
    this.items.push(this.text.slice(this.at, match?.index));
    if (!match) return false;
    this.at = TOKEN.lastIndex;
    const { escaped, ticks, lineBreak, entity, bracketed, address, opening, target, run } = match.groups;
    if (escaped) this.items.push(escaped);
    else if (ticks) this.code(ticks);
    else if (lineBreak) this.items.push(element("br"));
    else if (entity) this.items.push(ENTITIES[entity]);
    else if (bracketed) this.items.push(link(bracketed, [bracketed]));
    else if (address) this.address(address);
    else if (opening) this.begin("[", opening);
    else if (run) this.emphasis(run);
    else this.closeBracket(match[0], target);
    return true;
  }

  code(ticks) {
    const runs = /`+/g;
    runs.lastIndex = this.at;
    let end = null;
    if (!this.unmatched.has(ticks.length)) {
      do end = runs.exec(this.text);
      while (end && end[0] !== ticks);
    }
    if (!end) {
      this.unmatched.add(ticks.length);
      this.items.push(ticks);
      return;
    }
    this.items.push(element("code", {}, [this.text.slice(this.at, end.index).replace(/^ (.+) $/s, "$1")]));
    this.at = runs.lastIndex;
  }

  address(found) {
    let end = found.length;
    while (".,;:!?'_~".includes(found[end - 1])) end--;
    this.items.push(link(found.slice(0, end), [found.slice(0, end)]));
    this.at -= found.length - end;
  }

  /** An image becomes a link too: loading it would tell its host what the model chose to put in the address. */
  closeBracket(source, target) {
    const index = this.open.findLastIndex(({ mark }) => mark === "[");
    if (index < 0 || target === undefined) {
      if (index >= 0) this.open.splice(index, 1);
      this.items.push(source);
      return;
    }
    const label = this.close(index).map((item) => (item.tagName === "A" ? item.textContent : item));
    this.items.push(link(target, label.some(Boolean) ? label : [target]));
  }

  emphasis(run) {
    const [before, after] = [this.text[this.at - run.length - 1] ?? " ", this.text[this.at] ?? " "];
    // Neither snake_case nor 2*3*4 is emphasis.
    const inWord = run[0] === "_" ? WORD : /\d/;
    const isPlain = inWord.test(before) && inWord.test(after);
    let left = run;
    while (left && !isPlain && /\S/.test(before)) {
      const index = this.open.findLastIndex(({ mark }) => mark[0] === run[0]);
      const opener = this.open[index];
      // In *a**b**c* the first pair of stars opens.
      if (!opener || (opener.mark.length + run.length === 3 && WORD.test(before) && WORD.test(after))) break;
      const width = Math.min(opener.mark.length, left.length, 2);
      const tag = run === "~~" ? "del" : ["em", "strong"][width - 1];
      const node = element(tag, {}, this.close(index));
      if (opener.mark.length > width) this.begin(opener.mark.slice(width));
      this.items.push(node);
      left = left.slice(width);
    }
    if (left === run && !isPlain && /\S/.test(after)) this.begin(run);
    else this.items.push(left);
  }

  begin(mark, source = mark) {
    if (this.open.length < MAX_OPEN_MARKS) this.open.push({ mark, place: this.items.length });
    this.items.push(source);
  }

  /** Takes out an open mark, and gives what followed it. */
  close(index) {
    const [{ place }] = this.open.splice(index);
    return this.items.splice(place).slice(1);
  }
}

/** Any other scheme, `javascript:` above all, and any path on this server give the label alone. */
function link(address, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return element("span", {}, label);
  return element("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, label);
}
