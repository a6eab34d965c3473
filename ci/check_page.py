"""Works the chat page in headless Chromium, as a user would.

Usage: check_page.py BRISQ [TEST...]
"""

import base64
import re
import sys
import unittest

from browser import KEY, PageTest, delta, start
from playwright.sync_api import expect

# Makes a red image file.
MAKE_IMAGE = """async ([name, width, height, type]) => {
  const canvas = new OffscreenCanvas(width, height);
  Object.assign(canvas.getContext("2d"), { fillStyle: "red" }).fillRect(0, 0, width, height);
  return new File([await canvas.convertToBlob({ type })], name, { type });
}"""


def setUpModule() -> None:
    start()


class WithTheModel(PageTest):
    def test_a_key_is_asked_for_and_a_reply_streams_until_it_is_stopped(self) -> None:
        page = self.open(scripted=False, key=False)
        field = page.get_by_label("API key", exact=True)
        field.fill("wrong")
        field.press("Enter")
        expect(page.get_by_text("doesn't accept that key")).to_be_visible()
        field.fill(f" {KEY} ")
        field.press("Enter")
        expect(page.locator("#model")).to_have_text("llama.gguf")
        expect(page.locator("#problem")).to_be_hidden()
        expect(self.button("Attach images")).to_be_hidden()
        self.assertEqual(page.evaluate("localStorage.length"), 0)

        self.message().fill("When does the ferry leave?")
        self.message().press("Enter")
        expect(page.locator(".reply .note")).to_contain_text("tokens/s")
        page.keyboard.press("Escape")
        expect(page.locator(".reply .note")).to_contain_text("Stopped")
        expect(self.button("Send")).to_be_visible()

        self.button("Settings").click()
        self.button("Forget the API key").click()
        expect(field).to_be_visible()

    def test_the_token_limit_and_the_servers_refusal_are_shown(self) -> None:
        page = self.open(scripted=False)
        self.button("Settings").click()
        expect(page.get_by_label("Temperature")).to_have_attribute("placeholder", "0.8")
        page.get_by_label("Most tokens").fill("5")
        self.button("Done").click()
        self.ask("Hello")
        note = re.compile(r"^Cut off at the token limit · 5 tokens · [\d.]+ tokens/s$")
        expect(page.locator(".reply .note")).to_have_text(note)

        too_long = "7 " * 20000
        self.ask(too_long)
        expect(page.get_by_role("alert")).to_contain_text("20000 tokens")
        expect(self.message()).to_have_value(too_long)
        expect(page.locator("article")).to_have_count(2)

    def test_the_browser_refuses_html_from_strings(self) -> None:
        page = self.open()
        attempt = "() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } }"
        self.assertEqual(page.evaluate(attempt), "TypeError")


class WithAScript(PageTest):
    def test_a_conversation_is_sent_with_its_settings_and_outlasts_a_reload(self) -> None:
        page = self.open()
        self.button("Settings").click()
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("answer at once").check()
        self.button("Done").click()
        self.message().fill("<i>one</i>")
        self.message().press("Shift+Enter")
        self.message().press("Enter")
        self.reply("Ünï 🙂")
        page.reload()
        expect(page.locator(".user p")).to_have_text("<i>one</i>")
        self.ask("two")
        self.reply("wrong")
        self.button("Regenerate").click()
        self.reply("right")
        turns = [("system", "Be brief."), ("user", "<i>one</i>\n"), ("assistant", "Ünï 🙂"), ("user", "two")]
        settings = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}, "stream": True}
        messages = [{"role": role, "content": text} for role, text in turns]
        self.assertEqual(self.last_body(), {"messages": messages, **settings})
        expect(page.locator(".answer")).to_have_text(["Ünï 🙂", "right"])
        expect(page.get_by_role("status")).to_have_text("right")

        self.ask("three")
        self.feed(delta(content="So"))
        self.button("New chat").click()
        expect(self.button("Send")).to_be_visible()
        expect(page.locator("article")).to_have_count(0)
        self.ask("four")
        self.reply("fine")
        self.assertEqual([message["content"] for message in self.last_body()["messages"]], ["Be brief.", "four"])

    def test_reasoning_is_folded_and_the_servers_timings_are_shown(self) -> None:
        page = self.open()
        self.ask("Why?")
        self.feed(delta(reasoning_content="Let me see."))
        expect(page.locator("summary")).to_have_text("Thinking…")
        expect(page.get_by_text("Let me see.")).to_be_hidden()
        timings = {"choices": [], "timings": {"predicted_n": 7, "predicted_per_second": 12.345}}
        self.feed(delta(content="Because."), timings, "[DONE]")
        expect(page.locator(".reply .note")).to_have_text("7 tokens · 12.3 tokens/s")
        page.get_by_text("Reasoning", exact=True).click()
        expect(page.get_by_text("Let me see.")).to_be_visible()

    def test_a_broken_stream_keeps_its_text_and_can_be_tried_again(self) -> None:
        page = self.open()
        self.ask("Hello")
        self.feed({"error": {"message": "the device was lost <b>"}})
        expect(page.get_by_role("alert")).to_have_text("The device was lost <b>")
        self.button("Try again").click()
        self.feed(delta(content="Half a"))
        page.evaluate("hangUp()")
        expect(page.get_by_role("alert")).to_contain_text("connection was lost")
        expect(page.locator(".answer")).to_have_text("Half a")
        self.button("Try again").click()
        self.reply("Whole")
        expect(page.locator(".answer")).to_have_text("Whole")
        expect(page.locator("#problem")).to_be_hidden()
        self.assertEqual(self.last_body()["messages"], [{"role": "user", "content": "Hello"}])

    def test_the_page_waits_for_a_model_that_is_loading(self) -> None:
        page = self.open()
        page.route("**/props", lambda route: route.fulfill(status=503, json={"error": {"message": "Loading"}}), times=1)
        page.reload()
        expect(page.locator("#model")).to_have_text("llama.gguf")
        expect(page.locator("#problem")).to_be_hidden()

    def test_images_are_uploaded_pasted_scaled_and_removed(self) -> None:
        page = self.open(vision=True)
        encoded = f"async (spec) => btoa(String.fromCharCode(...await (await ({MAKE_IMAGE})(spec)).bytes()))"
        png = page.evaluate(encoded, ["", 8, 8, "image/png"])
        for name, content in [("a.png", base64.b64decode(png)), ("b.png", base64.b64decode(png)), ("c.png", b"text")]:
            with page.expect_file_chooser() as chooser:
                self.button("Attach images").click()
            chooser.value.set_files({"name": name, "mimeType": "image/png", "buffer": content})
        expect(page.get_by_role("alert")).to_contain_text("c.png can't be read as an image")
        self.button("Remove b.png").click()
        paste = f"""async (field, spec) => {{
          const clipboardData = new DataTransfer();
          clipboardData.items.add(await ({MAKE_IMAGE})(spec));
          field.dispatchEvent(new ClipboardEvent("paste", {{ clipboardData }}));
        }}"""
        self.message().evaluate(paste, ["wide.webp", 4096, 64, "image/webp"])
        self.ask("What are these?")
        self.reply("Red.")
        first, second, text = self.last_body()["messages"][0]["content"]
        self.assertEqual(first, {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}})
        self.assertTrue(second["image_url"]["url"].startswith("data:image/jpeg;base64,"))
        self.assertEqual(text, {"type": "text", "text": "What are these?"})
        expect(page.get_by_alt_text("wide.webp")).to_have_js_property("naturalWidth", 2048)

    def test_nothing_widens_a_phones_page(self) -> None:
        page = self.open(viewport={"width": 320, "height": 568}, is_mobile=True, has_touch=True)
        self.ask("x" * 200)
        self.reply(f"{'y' * 200}\n\n```\n{'z' * 200}\n```\n\n{'|wide' * 20}|\n{'|-' * 20}|\n" + "\nline\n" * 30)
        widths = "[document.documentElement, document.querySelector('main')].map((node) => node.scrollWidth)"
        self.assertEqual(page.evaluate(widths), [320, 320])
        expect(self.button("Send")).to_be_in_viewport(ratio=1)
        expect(self.button("Regenerate")).to_be_in_viewport()


class Markdown(PageTest):
    def render(self, texts: list[str]) -> list[str]:
        """Each text as HTML, without the attributes that only style it."""
        script = """async (texts) => {
          const { renderMarkdown } = await import("./page/markdown.js");
          return texts.map((text) => renderMarkdown(text).map((node) => node.outerHTML).join(""));
        }"""
        noise = r' (dir|class|title|target|rel|tabindex)="[^"]*"|<figcaption>.*?</figcaption>|</?(figure|div)[^>]*>'
        return [re.sub(noise, "", html) for html in self.open().evaluate(script, texts)]

    def check(self, cases: dict[str, str]) -> None:
        self.assertEqual(dict(zip(cases, self.render(list(cases)), strict=True)), cases)

    def test_blocks(self) -> None:
        self.check({
            "# a #\nb\r\nc\n\n---": "<h3>a</h3><p>b<br>c</p><hr>",
            "a:\n```py\n  *b*\n\n```\nc": "<p>a:</p><pre><code>  *b*\n</code></pre><p>c</p>",
            "````\n```\nunfinished": "<pre><code>```\nunfinished</code></pre>",
            "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
            "3. a\n  - b\n\n4) c\n- d": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li>'
            "<li><p>c</p></li></ol><ul><li><p>d</p></li></ul>",
            "- a\n  ```\n  b\n   c\n  ```": "<ul><li><p>a</p><pre><code>b\n c</code></pre></li></ul>",
            "a\nb|c\n-|-:\n|d\\|e|f<br>g|\n|h|": "<p>a</p><table><thead><tr><th>b</th><th>c</th></tr></thead><tbody>"
            "<tr><td>d|e</td><td>f<br>g</td></tr><tr><td>h</td><td></td></tr></tbody></table>",
        })  # fmt: skip

    def test_spans(self) -> None:
        cases = {
            "**a *b* c** ~~d~~ _e_": "<strong>a <em>b</em> c</strong> <del>d</del> <em>e</em>",
            "***a*** *b**c**d* **e *f***": "<em><strong>a</strong></em> <em>b<strong>c</strong>d</em> "
            "<strong>e <em>f</em></strong>",
            "a_b_c 2*3*4 5 * 6 **open a[0] \\*": "a_b_c 2*3*4 5 * 6 **open a[0] *",
            "`*a*` `` b`c `` `d": "<code>*a*</code> <code>b`c</code> `d",
            "[*a*](https://a.test/b_(c))": '<a href="https://a.test/b_(c)"><em>a</em></a>',
            "(see http://a.test/b_c_d).": '(see <a href="http://a.test/b_c_d">http://a.test/b_c_d</a>).',
            "[http://a.test](http://b.test)": '<a href="http://b.test">http://a.test</a>',
        }
        self.check({text: f"<p>{html}</p>" for text, html in cases.items()})

    def test_a_reply_is_never_html_and_loads_nothing(self) -> None:
        cases = {
            "<img src=x onerror=alert(1)>": "&lt;img src=x onerror=alert(1)&gt;",
            "&lt;script&gt;": "&lt;script&gt;",
            "[a](javascript:alert(1))[b](data:text/html,c)[c](/props)": "<span>a</span><span>b</span><span>c</span>",
            '[a](http://a.test/"onclick="b)': '<a href="http://a.test/&quot;onclick=&quot;b">a</a>',
            "![a](http://a.test/secret.png)": '<a href="http://a.test/secret.png">a</a>',
        }
        self.check({text: f"<p>{html}</p>" for text, html in cases.items()})

    def test_any_text_renders_and_loses_no_word(self) -> None:
        script = r"""async () => {
          const { renderMarkdown } = await import("./page/markdown.js");
          const pieces = [..."*_`~[]!>|#-\\ \t\n\n", "**", "\n```\n", "\n- ", "\n1. ", "\n-|-\n", "](/)", "字"];
          let seed = 1;
          const pick = () => pieces[(seed = (seed * 48271) % 2147483647) % pieces.length];
          const random = Array.from({ length: 3000 }, () => Array.from({ length: 30 }, pick).join(""));
          const units = ["> ", "- ", "*字 ", "[", "[字](", "`字``", "字|", "*", "**字 _"];
          const repeated = units.map((text) => text.repeat(5000));
          const count = (text) => text.split("字").length;
          const shown = (text) => renderMarkdown(text).map((node) => node.textContent).join("");
          return [...random, ...repeated].filter((text) => count(shown(text)) !== count(text)).slice(0, 3);
        }"""
        self.assertEqual(self.open().evaluate(script), [])


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
