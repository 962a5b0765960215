"""A soak of `runmodel serve`: mixed requests from many clients, a third of which hang up.

It starts its own server on loopback, with a tiny float model and a KV pool too small for its load.
Every answer must equal the one given alone, every page must come back, and memory must stay flat.
"""

import argparse
import itertools
import json
import random
import socket
import string
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from support.logits import FLOAT_TOLERANCE
from support.server import CHAT, COMPLETIONS, Server, endless_model, events, text_of

CONTEXT = 512
# Two logits, of a spread of about 1.2, each off by three times the tolerated root mean square.
NEAR_TIE = 2 * 3 * 1.2 * FLOAT_TOLERANCE
ROUNDS = 10
MOST_GROWTH = 2 << 20  # bytes of resident memory, over the second half of the rounds


@dataclass
class Case:
    path: str
    body: dict
    text: str = ""
    finish: str = ""
    prompt_tokens: int = 0
    ties: tuple = ()  # the offsets in the text at which another token was nearly as likely


def words(chance, least, most):
    return "".join(chance.choices(string.ascii_letters + " " * 9, k=chance.randint(least, most)))


def make_cases(chance, count, shrink):
    """Most share one of a few openings, which end inside a page."""
    openings = ["", *(words(chance, 40 // shrink, 120 // shrink) for _ in range(4))]
    for _ in range(count):
        opening, question = chance.choice(openings), words(chance, 5, 40 // shrink)
        body = {"temperature": 0, "max_tokens": chance.randint(4, 160 // shrink)}
        if chance.random() < 0.5:
            yield Case(COMPLETIONS, {**body, "prompt": opening + question})
        else:
            turns = [{"role": "system", "content": opening}, {"role": "user", "content": question}]
            yield Case(CHAT, {**body, "messages": turns})


def steps_of(choice):
    """Each token's text, with the log probabilities of the likeliest."""
    logprobs = choice["logprobs"]
    if "content" in logprobs:
        return [
            (step["token"], [top["logprob"] for top in step["top_logprobs"]])
            for step in logprobs["content"]
        ]
    tops = [sorted(top.values(), reverse=True) for top in logprobs["top_logprobs"]]
    return list(zip(logprobs["tokens"], tops, strict=True))


def answer_alone(server, case):
    asking = {"logprobs": True, "top_logprobs": 2} if case.path == CHAT else {"logprobs": 2}
    answer = server.answer(case.path, {**case.body, **asking})
    choice, offset = answer["choices"][0], 0
    case.text, case.finish = text_of(choice), choice["finish_reason"]
    case.prompt_tokens = answer["usage"]["prompt_tokens"]
    for token, (first, second) in steps_of(choice):
        if first - second < NEAR_TIE:
            case.ties += tuple(range(offset, offset + len(token) + 1))
        offset += len(token)
    assert offset == len(case.text)


def add_stop(case, chance):
    """A piece of the answer itself, which may start and end inside a token."""
    start = chance.randrange(6, len(case.text) - 3)
    case.body["stop"] = ["never said", stop := case.text[start : start + 3]]
    end = case.text.index(stop)
    case.text, case.finish = case.text[:end], "stop"
    # A tie inside the stop string shows where the text should have ended.
    if any(end <= tie <= end + len(stop) for tie in case.ties):
        case.ties += (end,)


def judge(case, text, finish):
    """`finish` is None for an answer that the client left."""
    if (text, finish) == (case.text, case.finish):
        return "choices equal"
    if not finish and case.text.startswith(text):
        return "choices equal as far as they were read"
    pairs = enumerate(itertools.zip_longest(text, case.text))
    parting = next((offset for offset, (got, wanted) in pairs if got != wanted), None)
    assert parting in case.ties, f"{case} was answered with {text!r}, {finish}"
    return "choices parted at a near tie"


def read_stream(response, case, count, most_chunks):
    texts, finishes, ids, whole = [""] * count, [None] * count, set(), False
    for chunk in itertools.islice(events(response), most_chunks):
        if whole := chunk == "[DONE]":
            continue
        ids.add(chunk["id"])
        for choice in chunk["choices"]:
            texts[choice["index"]] += text_of(choice)
            finishes[choice["index"]] = choice["finish_reason"] or finishes[choice["index"]]
    assert len(ids) <= 1 and (most_chunks is not None or (whole and all(finishes)))
    return [judge(case, *answer) for answer in zip(texts, finishes, strict=True)]


def hang_up(connection, chance):
    if chance.random() < 0.5:
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def generate(server, connection, case, chance, leaves):
    count, streams = chance.choice((1, 1, 1, 2, 3)), chance.random() < 0.6
    server.send(case.path, {**case.body, "n": count, "stream": streams}, connection=connection)
    if leaves and (not streams or chance.random() < 0.4):
        time.sleep(chance.choice((0, 0.002, 0.02, 0.2)))
        hang_up(connection, chance)
        return []
    with connection.getresponse() as response:
        assert response.status == 200, response.read()
        if streams:
            verdicts = read_stream(response, case, count, chance.randint(0, 12) if leaves else None)
            if leaves:
                hang_up(connection, chance)
            return verdicts
        answer = json.load(response)
    assert answer["usage"]["prompt_tokens"] == case.prompt_tokens
    assert [choice["index"] for choice in answer["choices"]] == list(range(count))
    return [judge(case, text_of(choice), choice["finish_reason"]) for choice in answer["choices"]]


def ask_something_else(server, chance):
    text = words(chance, 1, 300)
    match chance.randrange(4):
        case 0:
            tokens = server.answer("/tokenize", {"content": text})["tokens"]
            assert server.answer("/detokenize", {"tokens": tokens})["content"] == text
        case 1:
            assert server.ask(COMPLETIONS, {"prompt": "0" * (CONTEXT + 1)}).status == 400
        case 2:
            assert server.ask(chance.choice(("/health", "/v1/models"))).status == 200
        case _:
            assert server.metrics()["ready"] == 1


def run_client(server, cases, numbers, seed, deadline):
    """Takes request numbers from an iterator that all the clients share."""
    tally = Counter()
    with closing(server.connect()) as connection:
        for number in numbers:
            assert time.monotonic() < deadline, "the soak ran out of time"
            chance, leaves = random.Random(f"{seed} {number}"), number % 3 == 0
            if not leaves and chance.random() < 0.15:
                ask_something_else(server, chance)
                tally["to other routes"] += 1
            else:
                tally.update(generate(server, connection, chance.choice(cases), chance, leaves))
                tally["hung up" if leaves else "answered"] += 1
    return tally


def soak(requests, clients, seconds=900, seed=1, shrink=1):
    """Raises on a wrong answer or a lost page. Returns the counts, and memory after each round.

    `shrink` divides the prompts, the answers and the pool alike, so the pool is as crowded.
    """
    chance, deadline = random.Random(seed), time.monotonic() + seconds
    cases = list(make_cases(chance, min(200, max(requests // 6, 1)), shrink))
    context = CONTEXT // shrink
    crowded = "--context", context, "--parallel", 8, "--set", f"kv_tokens={context}"
    with Server(endless_model(), "--context", context, "--parallel", 1) as server:
        for case in cases:
            answer_alone(server, case)
            if len(case.text) > 12 and chance.random() < 0.3:
                add_stop(case, chance)
    # Or else crossed answers could pass.
    assert len({case.text for case in cases}) > 0.9 * len(cases)
    tally, resident = Counter(), []
    rounds = max(1, min(ROUNDS, requests // (4 * clients)))
    with Server(endless_model(), *crowded) as server, ThreadPoolExecutor(clients) as pool:
        for turn in range(rounds):
            numbers = iter(range(requests * turn // rounds, requests * (turn + 1) // rounds))
            work = server, cases, numbers, seed, deadline
            for client in [pool.submit(run_client, *work) for _ in range(clients)]:
                tally += client.result()
            server.reaches(http_connections=1, http_body_bytes=0)
            server.idle()
            resident.append(server.resident_bytes())
        server.signal()
        stats = server.finish()
    kv = stats["kv"]
    assert kv["pages_in_use"] == 0 and kv["pages_cached"] + kv["pages_free"] == kv["pages"]
    counters = {name: stats["requests"][name] for name in ("preemptions", "cached_tokens")}
    return {**tally, **counters, "kv": kv}, resident


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--clients", type=int, default=32, choices=range(1, 81), metavar="1-80")
    parser.add_argument("--seconds", type=int, default=900, help="after which it fails")
    parser.add_argument("--seed", type=int, default=1)
    started = time.monotonic()
    counts, resident = soak(**vars(parser.parse_args()))
    for name, value in counts.items():
        print(f"{name}: {value}")
    print("resident MiB after each round:", *(f"{size / 2**20:.1f}" for size in resident))
    growth = resident[-1] - max(resident[: (len(resident) + 1) // 2])
    assert growth <= MOST_GROWTH, f"resident memory grew by {growth} bytes"
    print(f"passed in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
