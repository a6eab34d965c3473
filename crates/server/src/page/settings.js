// The settings dialog. A change counts at once, and is kept on this device.

import { byId } from "./dom.js";
import { thisDevice } from "./storage.js";

const form = byId("settings-form");
const numbers = [...form.querySelectorAll("[type=number]")];

for (const [name, value] of Object.entries(thisDevice.get("settings") ?? {})) {
  const field = form.elements[name];
  if (field) field[field.type === "checkbox" ? "checked" : "value"] = value;
}
form.addEventListener("input", () => thisDevice.set("settings", Object.fromEntries(new FormData(form))));

/** Shows the server's values in the fields that are empty. */
export function showDefaults(defaults = {}) {
  for (const field of numbers) {
    const value = defaults[field.name];
    field.placeholder = Number.isFinite(value) && value >= field.min ? Number(value.toPrecision(4)) : "";
  }
}

/** The system prompt, and the fields of a request. */
export function currentSettings() {
  const given = numbers.filter((field) => field.value !== "");
  const fields = Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber]));
  if (form.elements.skip_reasoning.checked) fields.chat_template_kwargs = { enable_thinking: false };
  return { system: form.elements.system.value.trim(), fields };
}
