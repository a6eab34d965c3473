// Connects the page's controls to the conversation and the server.

import { KeyNeeded, Unavailable, fetchProps, hasKey, setKey } from "./api.js";
import { Conversation } from "./conversation.js";
import { byId } from "./dom.js";
import { Attachments } from "./images.js";
import { showDefaults } from "./settings.js";

const conversation = new Conversation();
const attachments = new Attachments(byId("attachments"), showProblem);
const message = byId("message");
/** What "Try again" does, and what goes on after a key was entered. */
let retry = null;
/** What the server says of itself, once it has answered. */
let props = null;

function showProblem(error, action = null) {
  retry = action;
  byId("problem").hidden = error === null;
  byId("retry").hidden = action === null;
  byId("problem-text").textContent = error?.message ?? "";
  if (error instanceof KeyNeeded) {
    byId("key-problem").textContent = hasKey() ? "The server doesn't accept that key." : "";
    if (!byId("key-dialog").open) byId("key-dialog").showModal();
    byId("key-form").elements.key.select();
  }
}

async function connect() {
  try {
    props = await fetchProps();
  } catch (error) {
    if (!(error instanceof Unavailable)) return showProblem(error, connect);
    byId("model").textContent = "Waiting for the model…";
    setTimeout(connect, 1000);
    return;
  }
  const name = props.model_alias || props.model_path?.split(/[/\\]/).pop() || "";
  byId("model").textContent = name;
  document.title = name ? `${name} · brisq` : "brisq";
  byId("attach").hidden = !props.modalities?.vision;
  showDefaults(props.default_generation_settings?.params);
  if (retry === connect) showProblem(null);
}

async function send() {
  await attachments.ready;
  if (conversation.isRunning || (!message.value.trim() && attachments.images.length === 0)) return;
  conversation.ask(message.value, attachments.images);
  setDraft("", []);
  await answer();
}

async function answer() {
  if (conversation.isRunning) return;
  showProblem(null);
  setRunning(true, "Replying");
  try {
    setRunning(false, await conversation.answer());
    if (props === null) await connect();
  } catch (error) {
    setRunning(false, "");
    showProblem(error, conversation.turns.at(-1)?.role === "user" ? send : answer);
  }
  // A question with no reply goes back to be changed: many templates refuse two of the user's turns in a row.
  const question = conversation.isRunning ? null : conversation.takeBack("user");
  if (question) {
    setDraft([question.text, message.value].filter(Boolean).join("\n"), [...question.images, ...attachments.images]);
  }
}

/** Screen readers get a reply once it is whole, and not token by token. */
function setRunning(isRunning, announcement) {
  byId("send").textContent = isRunning ? "Stop" : "Send";
  byId("announcer").textContent = announcement;
}

function setDraft(text, images) {
  message.value = text;
  attachments.set(images);
  fitMessage();
}

function fitMessage() {
  message.style.height = "auto";
  message.style.height = `${message.scrollHeight}px`;
}

function attach(files) {
  if (props?.modalities?.vision) attachments.add(files);
  else showProblem(new Error("This model can't see images."));
}

const on = (id, type, listener) => byId(id).addEventListener(type, listener);

on("composer", "submit", (event) => {
  event.preventDefault();
  if (conversation.isRunning) conversation.stop();
  else send();
});
on("message", "input", fitMessage);
on("message", "keydown", (event) => {
  // A phone has no Shift+Enter, and an input method uses Enter to confirm a word.
  const isTyping = event.shiftKey || event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || isTyping || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  send();
});
addEventListener("keydown", ({ key, isComposing }) => {
  if (key === "Escape" && !isComposing && !document.querySelector("dialog[open]")) conversation.stop();
});
on("turns", "click", ({ target }) => {
  if (!target.matches(".again")) return;
  byId("scroller").focus();
  answer();
});
on("retry", "click", () => {
  message.focus();
  retry();
});
on("new-chat", "click", () => {
  conversation.clear();
  showProblem(null);
  message.focus();
});

on("attach", "click", () => byId("files").click());
on("files", "change", ({ target }) => {
  attach([...target.files]);
  target.value = "";
});
on("message", "paste", (event) => {
  // Office programs put a picture of the copied text beside the text.
  if (event.clipboardData.files.length === 0 || event.clipboardData.types.includes("text/rtf")) return;
  event.preventDefault();
  attach([...event.clipboardData.files]);
});
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length === 0) return;
  event.preventDefault();
  attach([...event.dataTransfer.files]);
});

on("open-settings", "click", () => {
  byId("forget-key").hidden = !hasKey();
  byId("settings-dialog").showModal();
});
on("forget-key", "click", () => {
  setKey(null);
  byId("settings-dialog").close();
  connect();
});
on("key-form", "submit", (event) => {
  event.preventDefault();
  const { key, remember } = event.target.elements;
  setKey(key.value.trim(), remember.checked);
  event.target.reset();
  byId("key-dialog").close();
  retry?.();
});

connect();
