"""The official openai client against the real model, on the CPU and over emulated GPUs."""

import json

import openai
import pytest
import tokenizers
from support.placements import rule
from support.program import emulated
from support.real_model import RealModel
from support.server import COMPLETIONS, Server, eventually

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # its word for /v1/completions

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
COUNTING = {"model": "any", "prompt": "One, two, three,", "temperature": 0}


def client_of(server, key="key"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def cpu(real_model):
    flags = "--context", 1024, "--api-key", "key", "--set", "default_device=cpu", "--threads", 2
    with Server(real_model, *flags, key="key") as server:
        yield server


def check_counting(client, tokens, expected):
    whole = client.completions.create(**COUNTING, max_tokens=tokens)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (expected, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (6, tokens)
    chunks = client.completions.create(**COUNTING, max_tokens=tokens, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def check_cancelling(server, client):
    before = server.idle()["answer_tokens_total"]
    endless = {"max_tokens": 500, "logit_bias": {"0": -100, "2": -100}}
    with client.completions.create(**COUNTING, **endless, stream=True) as chunks:
        assert next(chunk.choices[0].text for chunk in chunks if chunk.choices[0].text) == " four"
    assert server.idle()["answer_tokens_total"] - before < 100
    eventually(lambda: ("http_responses_total", COMPLETIONS, "499") in server.metrics())


def check_failing(server, client):
    long = [{"role": "user", "content": "word " * 1100}]
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError, match="maximum context length") as raised:
            client.chat.completions.create(model="any", messages=long, stream=stream)
        assert raised.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(model="any", messages=QUESTION, top_p=7)
    assert (raised.value.param, raised.value.type) == ("top_p", "invalid_request_error")
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("absent")
    with client_of(server, "wrong") as stranger, pytest.raises(openai.AuthenticationError):
        stranger.models.list()


def test_a_chat_is_the_same_whole_and_streamed(cpu):
    request = {"model": "any", "messages": QUESTION, "temperature": 0, "max_completion_tokens": 30}
    with client_of(cpu) as client:
        whole = client.chat.completions.create(**request)
        usage = {"include_usage": True}
        with client.chat.completions.stream(**request, stream_options=usage) as stream:
            streamed = stream.get_final_completion()
    choice = whole.choices[0]
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"
    assert streamed.choices[0].message.content == choice.message.content
    assert streamed.choices[0].message.role == choice.message.role == "assistant"
    assert streamed.usage.total_tokens == whole.usage.total_tokens
    assert streamed.usage.prompt_tokens_details.cached_tokens > 0


def test_a_completion_is_the_same_whole_and_streamed(cpu):
    with client_of(cpu) as client:
        check_counting(client, 5, " four, five, six")


def test_closing_a_stream_cancels_it(cpu):
    with client_of(cpu) as client:
        check_cancelling(cpu, client)


def test_failing_requests_raise_the_clients_own_errors(cpu):
    with client_of(cpu) as client:
        check_failing(cpu, client)


def test_tokenize_gives_the_ids_of_the_tokenizers_package(cpu, real_model):
    text = "Zoë said:\n\t“1234 🙂”<|im_end|>"
    ids = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids
    assert cpu.answer("/tokenize", {"prompt": text})["tokens"] == ids
    assert cpu.answer("/detokenize", {"tokens": ids})["prompt"] == text


@pytest.mark.slow
def test_every_kind_of_request_passes_on_a_split_over_emulated_gpus(real_model):
    rules = json.dumps([rule("cuda:0", "0-1"), rule("cuda:1", "2-3")])
    split = "--set", "default_device=cpu", "--set", f"placement={rules}"
    flags = "--context", 1024, "--api-key", "key", "--drain-time", 0, *split
    model, cards = RealModel(real_model).gguf("Q8_0"), emulated("256MiB,256MiB")
    with Server(model, *flags, env=cards, key="key") as server, client_of(server) as client:
        check_counting(client, 3, " four, five")
        check_cancelling(server, client)
        check_failing(server, client)
        chunks = client.chat.completions.create(
            model="any", messages=QUESTION, stream=True, logit_bias={"2": -100}, temperature=0
        )
        texts = (chunk.choices[0].delta.content for chunk in chunks)
        assert next(text for text in texts if text) == "The"
        server.signal()
        with pytest.raises(openai.APIError, match="shut down"):
            list(texts)
        stats = server.finish()
    assert {device["name"] for device in stats["devices"]} == {"cpu", "cuda:0", "cuda:1"}
    assert stats["activation_transfers"] >= 3 * stats["passes"] > 0
