"""For check_page.py: a server on loopback, headless Chromium, and a stream of chunks that a test controls."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

MODEL = Path(__file__).parents[1] / "testdata/models/llama.gguf"
KEY = "sésame#1"

# It takes the place of the chat route alone. `feed` sends text a byte at a time, to split every line and character.
SCRIPTED_CHAT = """
const realFetch = fetch;
window.bodies = [];
window.fetch = async (path, options) => {
  if (!path.endsWith("chat/completions")) return realFetch(path, options);
  const stream = new ReadableStream({ start(controller) {
    window.feed = (text) => new TextEncoder().encode(text).forEach((byte) => controller.enqueue(Uint8Array.of(byte)));
    window.hangUp = () => controller.close();
    options.signal.addEventListener("abort", () => controller.error(options.signal.reason));
  } });
  bodies.push(JSON.parse(options.body));
  return new Response(stream);
};
"""

browser: Browser | None = None
url = ""


def start() -> None:
    """Starts the server and the browser, once for all the tests."""
    global browser, url
    keys = tempfile.NamedTemporaryFile()
    keys.write(f"\ufeff# for the page\r\n{KEY}\r\n".encode("utf-16-le"))
    keys.flush()
    # With --ignore-eos and this context, a reply goes on until it is stopped.
    flags = ["-m", str(MODEL), "--port", "0", "--api-key-file", keys.name, "-t", "1", "--ignore-eos", "-c", "20000"]
    server = subprocess.Popen([sys.argv[1], "serve", *flags], stderr=subprocess.PIPE, text=True)
    for cleanup in keys.close, server.communicate, server.kill:
        unittest.addModuleCleanup(cleanup)
    assert server.stderr
    url = next(found[1] for line in server.stderr if (found := re.search(r"listening on (\S+)", line)))
    playwright = sync_playwright().start()
    unittest.addModuleCleanup(playwright.stop)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "these tests need Chromium on PATH"
    browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
    unittest.addModuleCleanup(browser.close)
    expect.set_options(timeout=30_000)


class PageTest(unittest.TestCase):
    """A test fails if its page throws, breaks its security policy, or asks another host for anything."""

    page: Page

    def open(self, *, scripted: bool = True, key: bool = True, vision: bool = False, **device: Any) -> Page:
        assert browser
        context = browser.new_context(**device)
        self.addCleanup(context.close)
        page = self.page = context.new_page()
        faults: list[str] = []
        self.addCleanup(lambda: self.assertEqual(faults, []))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        page.route(lambda address: not address.startswith(url), lambda route: faults.append(route.request.url))
        if scripted:
            page.add_init_script(SCRIPTED_CHAT)
        if key:
            page.add_init_script(f"sessionStorage.setItem('brisq.1.key', {json.dumps(json.dumps(KEY))})")
        if vision:
            props = {"model_alias": "seeing", "modalities": {"vision": True}}
            page.route("**/props", lambda route: route.fulfill(json=props))
        page.goto(url)
        if key:
            expect(page.locator("#model")).not_to_be_empty()
        return page

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def message(self) -> Locator:
        return self.page.get_by_role("textbox", name="Message")

    def ask(self, text: str) -> None:
        self.message().fill(text)
        self.button("Send").click()

    def feed(self, *chunks: dict[str, Any] | str) -> None:
        """Sends chunks of the scripted reply. A string is sent as it is."""
        expect(self.button("Stop")).to_be_visible()
        data = [chunk if isinstance(chunk, str) else json.dumps(chunk, ensure_ascii=False) for chunk in chunks]
        self.page.evaluate("(text) => feed(text)", "".join(f": ping\r\n\r\ndata: {line}\r\n\r\n" for line in data))

    def reply(self, text: str) -> None:
        self.feed(delta(content=text), "[DONE]")
        expect(self.button("Send")).to_be_visible()

    def last_body(self) -> Any:
        return self.page.evaluate("bodies.at(-1)")


def delta(**fields: str) -> dict[str, Any]:
    return {"choices": [{"delta": fields}]}
