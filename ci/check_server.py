"""Drives `brisq serve` over HTTPS with the official OpenAI and Anthropic clients, which validate every response.

Usage: check_server.py BRISQ FLAG...    where the flags name SmolLM2-135M-Instruct or a better model
"""

import json
import os
import signal
import ssl
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import anthropic
import openai
import pydantic

KEY = "a#key"
QUESTION = "What is the capital of France?"
ASK: Any = [{"role": "user", "content": QUESTION}]
GREEDY: Any = {"model": "any", "extra_body": {"temperature": 0}}


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]
    is_capital: bool


@contextmanager
def serving() -> Iterator[tuple[subprocess.Popen[str], str, ssl.SSLContext]]:
    with tempfile.TemporaryDirectory() as folder:
        certificate, key = Path(folder, "certificate.pem"), Path(folder, "key.pem")
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", str(certificate), "-keyout", str(key)]
        subprocess.run([*make.split(), *names], check=True, capture_output=True)
        flags = ["--ssl-cert-file", str(certificate), "--ssl-key-file", str(key), "-c", "2048"]
        variables = {"LLAMA_ARG_PORT": "0", "LLAMA_ARG_ALIAS": "small", "LLAMA_API_KEY": KEY}
        command = [sys.argv[1], "serve", *sys.argv[2:], *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
            try:
                for line in process.stderr or []:
                    if line.startswith("listening on "):
                        yield process, line.split()[-1], ssl.create_default_context(cafile=certificate)
                        return
                    print(line, end="", file=sys.stderr)
                raise RuntimeError("the server didn't start")
            finally:
                process.kill()


def client(library: Any, url: str, trust: ssl.SSLContext) -> Any:
    kind, base = (openai.OpenAI, f"{url}/v1") if library is openai else (anthropic.Anthropic, url)
    http = library.DefaultHttpxClient(verify=trust, trust_env=False)
    return kind(base_url=base, api_key=KEY, http_client=http, _strict_response_validation=True)


class Clients(unittest.TestCase):
    gpt: Any
    claude: Any

    @classmethod
    def setUpClass(cls) -> None:
        _, url, trust = cls.enterClassContext(serving())
        cls.gpt, cls.claude = client(openai, url, trust), client(anthropic, url, trust)

    def test_all_apis_give_one_answer_whole_and_streamed(self) -> None:
        chat = self.gpt.chat.completions.create(messages=ASK, max_tokens=32, **GREEDY)
        expected = chat.choices[0].message.content
        self.assertIn("Paris", expected)
        usage = {"include_usage": True}
        with self.gpt.chat.completions.stream(messages=ASK, max_tokens=32, stream_options=usage, **GREEDY) as stream:
            streamed = stream.get_final_completion()
        self.assertEqual(streamed.choices[0].message.content, expected)
        self.assertEqual(streamed.usage.prompt_tokens_details.cached_tokens, chat.usage.prompt_tokens - 1)

        self.assertEqual(
            self.gpt.responses.create(input=QUESTION, max_output_tokens=32, **GREEDY).output_text, expected
        )
        with self.gpt.responses.stream(input=QUESTION, max_output_tokens=32, **GREEDY) as stream:
            self.assertEqual(stream.get_final_response().output_text, expected)

        self.assertEqual(self.claude.messages.create(messages=ASK, max_tokens=32, **GREEDY).content[0].text, expected)
        with self.claude.messages.stream(messages=ASK, max_tokens=32, **GREEDY) as stream:
            self.assertEqual("".join(stream.text_stream), expected)
            self.assertEqual(stream.get_final_message().usage.output_tokens, chat.usage.completion_tokens)
        count = self.claude.messages.count_tokens(model="any", messages=ASK)
        self.assertEqual(count.input_tokens, chat.usage.prompt_tokens)

    def test_logprobs_and_choices(self) -> None:
        chat = self.gpt.chat.completions.create(
            messages=ASK, max_tokens=6, n=2, logprobs=True, top_logprobs=2, **GREEDY
        )
        self.assertEqual([choice.index for choice in chat.choices], [0, 1])
        tokens = chat.choices[1].logprobs.content
        self.assertEqual(b"".join(bytes(token.bytes) for token in tokens).decode(), chat.choices[1].message.content)
        text = self.gpt.completions.create(prompt="1, 2, 3, 4,", max_tokens=8, stop=[","], logprobs=1, **GREEDY)
        self.assertEqual((text.choices[0].text, text.choices[0].finish_reason), (" 5", "stop"))

    def test_structured_output(self) -> None:
        chat = self.gpt.chat.completions.parse(messages=ASK, response_format=Place, max_tokens=64, **GREEDY)
        self.assertIsInstance(chat.choices[0].message.parsed, Place)
        response = self.gpt.responses.parse(input=QUESTION, text_format=Place, max_output_tokens=64, **GREEDY)
        self.assertIsInstance(response.output_parsed, Place)
        message = self.claude.messages.parse(messages=ASK, output_format=Place, max_tokens=64, **GREEDY)
        self.assertIsInstance(message.parsed_output, Place)

    def test_a_chat_completion_calls_a_tool_and_takes_its_result(self) -> None:
        options = {"tools": [openai.pydantic_function_tool(Place)], "parallel_tool_calls": False, **GREEDY}
        with self.gpt.chat.completions.stream(messages=ASK, tool_choice="required", **options) as stream:
            choice = stream.get_final_completion().choices[0]
        [call] = choice.message.tool_calls
        self.assertEqual((choice.finish_reason, type(call.function.parsed_arguments)), ("tool_calls", Place))
        history = [*ASK, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "No"}]
        self.assertTrue(self.gpt.chat.completions.create(messages=history, max_tokens=4, **options).choices)

    def test_a_response_calls_a_tool_and_takes_its_result(self) -> None:
        tool = {"type": "function", "name": "place", "parameters": Place.model_json_schema(), "strict": True}
        options = {"tools": [tool], **GREEDY}
        with self.gpt.responses.stream(
            input=ASK, tool_choice={"type": "function", "name": "place"}, **options
        ) as stream:
            [call] = stream.get_final_response().output
        Place.model_validate(json.loads(call.arguments))
        history = [*ASK, call, {"type": "function_call_output", "call_id": call.call_id, "output": "No"}]
        self.assertTrue(self.gpt.responses.create(input=history, max_output_tokens=4, **options).output)

    def test_a_message_calls_a_tool_and_takes_its_result(self) -> None:
        options = {"tools": [{"name": "place", "input_schema": Place.model_json_schema()}], **GREEDY}
        named = {"type": "tool", "name": "place"}
        with self.claude.messages.stream(messages=ASK, tool_choice=named, max_tokens=99, **options) as stream:
            message = stream.get_final_message()
        [call] = message.content
        self.assertEqual((message.stop_reason, type(Place.model_validate(call.input))), ("tool_use", Place))
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "No"}
        history = [*ASK, {"role": "assistant", "content": message.content}, {"role": "user", "content": [result]}]
        self.assertTrue(self.claude.messages.create(messages=history, max_tokens=4, **options).content)

    def test_a_prefill_is_continued(self) -> None:
        prefilled = [*ASK, {"role": "assistant", "content": "The capital of France is"}]
        message = self.claude.messages.create(messages=prefilled, max_tokens=1, **GREEDY)
        self.assertEqual((message.content[0].text, message.stop_reason), (" Paris", "max_tokens"))

    def test_models_and_errors(self) -> None:
        self.assertEqual([model.id for model in (*self.gpt.models.list(), *self.claude.models.list())], ["small"] * 2)
        long = {"model": "any", "max_tokens": 1, "messages": [{"role": "user", "content": "word " * 3000}]}
        with self.assertRaises(openai.BadRequestError) as refusal:
            self.gpt.chat.completions.create(**long)
        self.assertEqual(refusal.exception.code, "context_length_exceeded")
        with self.assertRaisesRegex(anthropic.BadRequestError, "prompt is too long"):
            self.claude.messages.create(**long)
        with self.assertRaises(openai.AuthenticationError):
            self.gpt.with_options(api_key="a").models.list()
        with self.assertRaises(anthropic.AuthenticationError):
            self.claude.with_options(api_key="a").messages.create(**long)


@unittest.skipIf(os.name == "nt", "Windows has no SIGTERM")
class Stopping(unittest.TestCase):
    def test_sigterm_lets_a_stream_finish(self) -> None:
        with serving() as (process, url, trust), client(openai, url, trust) as gpt:
            endless = {"model": "any", "stream": True, "extra_body": {"ignore_eos": True}}
            stream = gpt.chat.completions.create(messages=ASK, max_tokens=48, **endless)
            next(stream)
            process.send_signal(signal.SIGTERM)
            self.assertEqual(list(stream)[-1].choices[0].finish_reason, "length")
            self.assertEqual(process.wait(), 0)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], warnings="ignore")
