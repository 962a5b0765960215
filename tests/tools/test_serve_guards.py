"""Who may call the server, how much they may send, and how it starts and stops."""

import os
import signal
import socket
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection

import pytest
from support.program import failure, runmodel
from support.server import (
    COMPLETIONS,
    LONG_CONTEXT,
    PATIENCE,
    Server,
    brief,
    endless,
    endless_model,
    error_of,
    events,
    eventually,
    whole_reply,
)

pytestmark = pytest.mark.sanitize

MIB = 1 << 20
LONG = "--context", LONG_CONTEXT
SITE = "https://chat.example"


@pytest.fixture(scope="module")
def server():
    with Server(endless_model(), "--context", 256) as server:
        yield server


def serve_arguments(*arguments):
    return "serve", "--model", endless_model(), "--port", 0, *arguments


def padded(size):
    return b'{"content": "a"}'.ljust(size)


def in_chunks(body):
    return (body[start : start + MIB] for start in range(0, len(body), MIB))


def echoing(size, **more):
    """A completion that takes no compute, and whose reply has about `size` bytes."""
    marker = "<|im_start|>"
    return brief(marker * (size // 128 // len(marker)), echo=True, n=128, max_tokens=0, **more)


def announce(server, length, **headers):
    """Sends the headers of a body, and none of it."""
    connection = server.connect()
    connection.putrequest("POST", "/tokenize")
    for name, value in {"Content-Length": length, **headers}.items():
        connection.putheader(name, value)
    connection.endheaders()
    return connection


def test_it_listens_on_loopback_by_default_with_no_warning(server):
    assert server.address[0] == "127.0.0.1" and "anyone" not in server.log


def test_it_listens_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    with Server(endless_model(), "--host", "::1") as server:
        assert server.url.startswith("http://[::1]:")
        server.answer(COMPLETIONS, brief())
        error_of(server.ask("/health", headers={"Host": "chat.example"}), 403)


def test_a_wide_address_without_a_key_is_a_warning_and_a_taken_port_an_error():
    # The port is held on loopback, so the wide address is never opened.
    with socket.create_server(("127.0.0.1", 0)) as holder:
        arguments = serve_arguments("--host", "0.0.0.0", "--port", holder.getsockname()[1])
        printed = runmodel(*arguments, status=1).stderr
        assert "warning: anyone who can reach" in printed and "pass another --port" in printed
        assert "warning" not in runmodel(*arguments, "--api-key", "k", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--port", 65536], "past the last port"),
        (["--host", ""], "--host"),
        (["--parallel", 0], "--parallel: 0"),
        (["--api-key", ""], "the text is empty"),
        (["--api-key", "two words"], "no spaces"),
        (["--allow-origin", "https://chat.example/"], "with no path"),
        (["--allow-origin", "chat.example"], "such as http://"),
        (["--allow-host", "chat.example:80"], "with no port"),
        (["--idle-time", 0], "from 1"),
    ],
)
def test_wrong_flags_are_refused(arguments, message):
    assert message in failure(*serve_arguments(*arguments), status=2)


def test_a_missing_key_never_leaves_the_server_open(tmp_path):
    keys = tmp_path / "keys"
    assert "cannot open" in failure(*serve_arguments("--api-key-file", keys))
    keys.write_text("# none yet\n\n")
    assert "holds no key" in failure(*serve_arguments("--api-key-file", keys))
    assert "is empty" in failure(*serve_arguments(), env={"TANDEM_API_KEY": ""}, status=2)


def test_a_model_that_does_not_load_ends_the_server_with_status_1(tmp_path):
    result = runmodel("serve", "--port", 0, "--model", tmp_path / "absent.gguf", status=1)
    assert "absent.gguf" in result.stderr


def test_keys_from_flags_files_and_the_environment_guard_all_but_health(tmp_path):
    (tmp_path / "a").write_bytes(b"# the team\r\n  file-1 \r\n\r\nfile-2")
    (tmp_path / "b").write_text("file-3\n")
    flags = "--api-key", "flag-1", "--api-key=flag-2"
    files = "--api-key-file", tmp_path / "a", "--api-key-file", tmp_path / "b"
    with Server(endless_model(), *flags, *files, env={"TANDEM_API_KEY": "variable"}) as server:
        for key in ("flag-1", "flag-2", "file-1", "file-2", "file-3", "variable"):
            for headers in ({"Authorization": f"bearer {key}"}, {"x-api-key": key}):
                assert server.ask("/v1/models", headers=headers).status == 200
        for wrong in ("Bearer flag-", "Bearer flag-11", "Bearer FLAG-1", "Bearer ", "flag-1", ""):
            error_of(server.ask("/v1/models", headers={"Authorization": wrong}), 401)
        for path in ("/metrics", "/v1/models/a", "/nothing"):
            assert error_of(server.ask(path), 401)["code"] == "invalid_api_key"
        for path in (COMPLETIONS, "/v1/chat/completions", "/tokenize", "/detokenize"):
            refusal = server.ask(path, padded(8 * MIB))
            assert refusal.status == 401 and refusal.headers["WWW-Authenticate"] == "Bearer"
        assert server.ask("/health").status == 200


def test_foreign_host_names_are_refused_on_loopback(server):
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8080", "[::1]"):
        assert server.ask("/health", headers={"Host": host}).status == 200
    foreign = "chat.example", "localhost.example", "127.0.0.1.example", "localhost:1@a.example"
    for host in (*foreign, "192.0.2.1", "[::2]", "[::1]x", "a" * 300):
        refusal = server.ask(COMPLETIONS, brief(), {"Host": host})
        assert error_of(refusal, 403)["code"] == "host_not_allowed"


def test_foreign_origins_are_refused(server):
    assert server.ask("/health", headers={"Origin": server.url}).status == 200
    for origin in (SITE, "null", "http://localhost:3000", f"{server.url}0"):
        for method in ("POST", "OPTIONS"):
            refusal = server.ask(COMPLETIONS, brief(), {"Origin": origin}, method)
            assert error_of(refusal, 403)["code"] == "origin_not_allowed"
            assert "Access-Control-Allow-Origin" not in refusal.headers


def test_an_allowed_origin_gets_a_preflight_with_no_key_and_can_read_every_reply():
    flags = "--allow-origin", SITE, "--allow-host", "box.example", "--api-key", "k"
    with Server(endless_model(), *flags) as server:
        page = {"Origin": SITE, "Host": "box.example:8080"}
        asking = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization,x-stainless-os",
        }
        preflight = server.ask(COMPLETIONS, headers=page | asking, method="OPTIONS")
        assert preflight.status == 204
        assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
        stream = server.ask(COMPLETIONS, brief(stream=True), page | {"Authorization": "Bearer k"})
        refusal = server.ask(COMPLETIONS, brief(), page)
        assert (stream.status, refusal.status) == (200, 401)
        for reply in (preflight, stream, refusal):
            assert reply.headers["Access-Control-Allow-Origin"] == SITE
        error_of(server.ask("/health", headers={"Origin": f"{SITE}.example"}), 403)
        error_of(server.ask("/health", headers={"Host": "other.example"}), 403)


@pytest.mark.parametrize(("flag", "status"), [("--allow-origin", 200), ("--allow-host", 403)])
def test_allowing_every_host_does_not_allow_every_origin(flag, status):
    with Server(endless_model(), "--allow-host", "*", flag, "*") as server:
        page = {"Host": "chat.example", "Origin": "http://chat.example"}
        assert server.ask("/health", headers={"Host": "chat.example"}).status == 200
        assert server.ask("/health", headers=page).status == status


@pytest.mark.parametrize("framing", [bytes, in_chunks])
def test_a_body_may_have_32_mib_and_no_more(server, framing):
    assert server.ask("/tokenize", framing(padded(32 * MIB))).json["count"] == 1
    refusal = server.ask("/tokenize", framing(padded(32 * MIB + 1)))
    assert error_of(refusal, 413)["code"] == "request_too_large"
    server.reaches(http_body_bytes=0)


def test_an_oversized_body_is_refused_unread_or_cut_off(server):
    error_of(whole_reply(announce(server, 1 << 40)), 413)
    error_of(whole_reply(announce(server, 33 * MIB, Expect="100-continue")), 413)
    with closing(server.connect()) as connection, pytest.raises(ConnectionError):
        server.send("/tokenize", (b" " * MIB for _ in range(128)), connection=connection)


def test_large_bodies_share_a_bound_that_spares_small_ones(server):
    with ExitStack() as uploads:
        for _ in range(4):
            uploads.enter_context(closing(announce(server, 32 * MIB))).send(b" " * (17 * MIB))
        eventually(lambda: server.metrics()["http_body_bytes"] > 120 * MIB)
        assert error_of(server.ask("/tokenize", padded(4 * MIB)), 503)["code"] == "server_busy"
        server.answer(COMPLETIONS, brief())
    server.reaches(http_body_bytes=0)
    assert server.ask("/tokenize", padded(4 * MIB)).status == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"content": "0" * 500_000, "with_pieces": True}),
        (COMPLETIONS, echoing(16 * MIB)),
        (COMPLETIONS, echoing(16 * MIB, stream=True)),
    ],
)
def test_a_large_reply_counts_against_that_bound_until_it_is_sent(path, body):
    with Server(endless_model(), *LONG) as server:
        for leave in (whole_reply, HTTPConnection.close):
            unread = server.send(path, body, connection=server.connect(receive_buffer=64 << 10))
            eventually(lambda: server.metrics()["http_body_bytes"] > 8 * MIB)
            leave(unread)
            server.reaches(http_body_bytes=0)


def test_a_large_reply_is_a_503_while_that_bound_is_reached(server):
    large = [
        ("/tokenize", {"content": "0" * 20_000, "with_pieces": True}),
        (COMPLETIONS, echoing(3 * MIB // 8)),
    ]
    with ExitStack() as uploads:
        # A body's room is a power of two.
        for room in (*[32 * MIB] * 4, MIB, MIB // 2):
            uploads.enter_context(closing(announce(server, room))).send(b" " * (room // 2 + 1))
        server.reaches(http_body_bytes=128 * MIB)
        for request in large:
            assert error_of(server.ask(*request), 503)["code"] == "server_busy"
        server.answer(COMPLETIONS, brief())
    server.reaches(http_body_bytes=0)
    for request in large:
        server.answer(*request)


def test_the_tokens_of_a_reply_are_limited(server):
    (zero,), (marker,) = (
        server.answer("/tokenize", {"content": text})["tokens"] for text in ("0", "<|im_start|>")
    )
    assert server.answer("/detokenize", {"tokens": [zero] * 500_000})["content"] == "0" * 500_000
    text = "0" * 500_001
    for path, body, param, limit in [
        ("/tokenize", {"content": text, "with_pieces": True}, "with_pieces", "500000"),
        ("/tokenize", {"content": text, "return_token_strs": True}, "return_token_strs", "500000"),
        ("/tokenize", {"content": text * 16}, None, "8000000"),
        ("/detokenize", {"tokens": [zero] * 500_001}, "tokens", "500000"),
        ("/detokenize", {"tokens": [marker] * 350_000}, "tokens", "4 MiB"),
    ]:
        error = error_of(server.ask(path, body), 400)
        assert error["param"] == param and f"the most is {limit}" in error["message"]


def test_what_echo_repeats_is_limited_with_its_escapes():
    with Server(endless_model(), *LONG) as server:
        escaped = echoing(0) | {"prompt": "\0" * 44_000}
        for body in (echoing(33 * MIB), echoing(33 * MIB, stream=True), escaped):
            assert error_of(server.ask(COMPLETIONS, body), 400)["param"] == "echo"


@pytest.mark.parametrize("path", [COMPLETIONS, "/tokenize"])
def test_nesting_and_the_number_of_values_are_limited(server, path):
    def with_extra(value):
        return server.ask(path, b'{"prompt": "a\\"[[", "max_tokens": 1, "extra": %s}' % value)

    assert with_extra(b"[" * 63 + b"]" * 63).status == 200
    assert with_extra(b'"' + b"[" * 100 + b'"').status == 200
    assert "limit of 64" in error_of(with_extra(b"[" * 64 + b"]" * 64), 400)["message"]
    assert "values" in error_of(with_extra(b"[" + b"0," * 2_000_000 + b"0]"), 400)["message"]


def test_headers_are_limited(server):
    assert server.ask("/health", headers={"Cookie": "a" * 30_000}).status == 200
    with closing(server.send("/health", headers={"Cookie": "a" * 70_000})) as connection:
        assert connection.getresponse().status == 431


def test_connections_past_the_limit_are_not_served():
    with Server(endless_model(), "--max-connections", 3, wait=False) as server:
        with ExitStack() as held:
            for _ in range(3):
                held.enter_context(closing(server.send("/metrics"))).getresponse().read()
            with closing(server.connect()) as extra, pytest.raises(OSError):
                extra.sock.settimeout(1)
                server.ask("/metrics", connection=extra)

        def served():
            with suppress(ConnectionError):
                return server.ask("/health").status == 200

        eventually(served)


def test_silent_and_trickling_clients_are_dropped():
    with Server(endless_model(), "--idle-time", 1) as server, ExitStack() as held:
        silent, halfway, trickling = (
            held.enter_context(closing(connection))
            for connection in (server.connect(), announce(server, 9), announce(server, MIB))
        )
        with pytest.raises(ConnectionError):
            eventually(lambda: trickling.send(b" "))
        assert silent.sock.recv(1) == halfway.sock.recv(1) == b""


@pytest.mark.threads
def test_headers_have_the_idle_time_in_all_on_a_new_or_a_kept_connection():
    with Server(endless_model(), "--idle-time", 1, "--api-key", "k") as server:
        for kept in (False, True):
            with closing(server.connect()) as connection:
                if kept:
                    server.send("/health", connection=connection).getresponse().read()
                connection.send(b"GET /health HTTP/1.1\r\nCookie: ")
                with pytest.raises(ConnectionError):
                    eventually(partial(connection.send, b"a"))


def test_health_is_503_while_loading_and_a_signal_ends_a_stalled_download(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(PATIENCE)
        endpoint = f"http://127.0.0.1:{hub.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_HOME": tmp_path, "HF_TOKEN": "", "no_proxy": "*"}
        with Server("hf:owner/repo", env=env, wait=False) as server, closing(hub.accept()[0]):
            for request in (["/health"], ["/v1/models"], [COMPLETIONS, brief()]):
                assert error_of(server.ask(*request), 503)["code"] == "model_loading"
            assert server.metrics()["ready"] == 0
            server.signal()
            assert server.finish()["passes"] == 0


def test_a_signal_cancels_the_loading_of_weights():
    def leave_a_signal_pending():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)

    with Server(endless_model(), wait=False, preexec_fn=leave_a_signal_pending) as server:
        assert server.finish()["passes"] == 0
        assert "loading: stopped at" in server.log and "serving" not in server.log


@pytest.mark.threads
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_what_was_accepted_refuses_the_rest_and_exits_0(number):
    flags = *LONG, "--parallel", 1, "--drain-time", 10 * PATIENCE
    with Server(endless_model(), *flags) as server, closing(server.connect()):
        with closing(server.send(COMPLETIONS, endless())):
            server.reaches(requests_running=1)
            queued = [server.send(COMPLETIONS, brief(stream=stream)) for stream in (False, True)]
            server.reaches(requests_waiting=2)
            server.signal(number)
            for request in (["/health"], [COMPLETIONS, brief()]):
                assert error_of(server.ask(*request), 503)["code"] == "shutting_down"
        whole, stream = map(whole_reply, queued)
        assert whole.json["usage"]["completion_tokens"] == 8
        assert stream.data.endswith(b"data: [DONE]\n\n")
        stats = server.finish()
        assert stats["requests"]["finished"] == 3 and stats["kv"]["pages_in_use"] == 0


@pytest.mark.threads
@pytest.mark.parametrize(("seconds", "signals"), [(0, 1), (10 * PATIENCE, 2)])
def test_the_drain_time_or_a_second_signal_cancels_with_an_error(seconds, signals):
    with Server(endless_model(), *LONG, "--parallel", 2, "--drain-time", seconds) as server:
        whole, stream = (server.send(COMPLETIONS, endless(stream=on)) for on in (False, True))
        server.reaches(requests_running=2)
        for _ in range(signals):
            server.signal()
        assert error_of(whole_reply(whole), 503)["code"] == "shutting_down"
        with closing(stream):
            assert list(events(stream.getresponse()))[-1]["error"]["code"] == "shutting_down"
        assert server.finish()["kv"]["pages_in_use"] == 0


def test_a_stalled_stream_that_the_drain_cuts_off_is_logged_as_503():
    with Server(endless_model(), *LONG, "--drain-time", 0) as server:
        stalled = server.connect(receive_buffer=4096)
        with closing(server.send(COMPLETIONS, echoing(16 * MIB, stream=True), connection=stalled)):
            eventually(lambda: server.metrics()["http_body_bytes"] > 8 * MIB)
            server.signal()
            server.finish()
        assert f"POST {COMPLETIONS} 503 " in server.log


def test_sigpipe_does_not_end_the_server(server):
    server.process.send_signal(signal.SIGPIPE)
    server.answer(COMPLETIONS, brief())
