"""runmodel as its users meet it: prompts, the chat, the other commands, and wrong usage."""

import json
import math
import re
import signal

import numpy as np
import pexpect
import pytest
from support.logits import log_softmax, logits_arguments
from support.placements import write_config
from support.program import BUILD, SOURCE, emulated, failure, runmodel
from support.tiny_models import tiny_model
from support.tiny_recipes import TEXT

pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty")

COMMANDS = ("devices", "pull", "plan", "serve", "bench", "logits", "perplexity", "tokenize")
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def tiny():
    return "--model", tiny_model("qwen3").gguf


def test_the_real_model_answers_on_stdout_and_reports_on_stderr(real_model):
    result = runmodel("--config", SOURCE / "configs/placement.json", "-p", QUESTION, "--temp", 0)
    assert "Paris" in result.stdout and "<|" not in result.stdout
    for expected in ("loading", "llama, 30 layers", "cpu (threads: ", "tokens/s"):
        assert expected in result.stderr and expected not in result.stdout


def test_a_stop_string_and_a_limit_cut_the_greedy_answer(real_model):
    arguments = "--model", real_model, "--temp", 0, "--raw", "-p", "One, two, three,"
    whole = runmodel(*arguments, "-n", 8).stdout
    assert whole.startswith(" four, five, six")
    assert runmodel(*arguments, "--stop", "zzz", "--stop", "ve, s").stdout == " four, fi\n"
    assert runmodel(*arguments, "-n", 1).stdout == " four\n"


@pytest.mark.sanitize
def test_piped_text_is_the_prompt(tiny):
    arguments = *tiny, "--seed", 1, "-n", 12
    assert runmodel(*arguments, stdin="Hi\n").stdout == runmodel(*arguments, "-p", "Hi").stdout


def test_piped_text_beside_a_prompt_is_not_dropped_in_silence(tiny):
    assert "stdin is not read" in runmodel(*tiny, "-p", "Hi", "-n", 1, stdin="A report").stderr


def test_the_system_message_goes_through_the_template(tiny):
    arguments = *tiny, "--seed", 1, "-n", 12
    written = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
    raw = runmodel(*arguments, "--raw", "-p", written + "<|im_start|>assistant\n")
    assert runmodel(*arguments, "--system", "Be brief.", "-p", "Hi").stdout == raw.stdout


@pytest.mark.sanitize
def test_a_seed_repeats_an_answer_and_a_flag_beats_the_file(tiny, tmp_path):
    def answer(*arguments):
        return runmodel(*tiny, "-p", "Hi", "-n", 24, *arguments).stdout

    config = write_config(tmp_path, sampling={"seed": 5, "temperature": 1.5})
    assert answer("--config", config) == answer("--seed", 5, "--temp", 1.5)
    assert answer("--seed", 5, "--temp", ".5") == answer("--seed", 5, "--temp", 0.5)
    assert answer("--config", config) != answer("--config", config, "--seed", 6)
    assert answer("--config", config, "--temp", 0) == answer("--top-k", 1)


@pytest.mark.sanitize
def test_the_context_bounds_the_prompt_and_the_answer(tiny):
    arguments = *tiny, "--raw", "--context", 8, "--temp", 0
    assert "has 9 tokens, and the maximum context length is 8" in failure(*arguments, "-p", "a" * 9)
    assert "cut off by the context of 8" in runmodel(*arguments, "-p", "a" * 8).stderr


def test_a_prompt_of_several_chunks_gives_the_logits_of_small_ones(tiny, tmp_path):
    tokens = (tiny_model("qwen3").tokens * 7)[:600]
    for batch in (600, 50):
        runmodel(*logits_arguments(tiny[1], tokens, tmp_path / f"{batch}.npy"), "--batch", batch)
    whole, pieces = np.load(tmp_path / "600.npy"), np.load(tmp_path / "50.npy")
    assert whole.dtype == np.float32 and len(whole) == 600
    np.testing.assert_allclose(whole, pieces, atol=0.01 * pieces.std())


@pytest.mark.sanitize
def test_perplexity_scores_the_second_half_of_a_window(tiny):
    model = tiny_model("qwen3")
    scores = [-log_softmax(model.logits[i])[model.tokens[i + 1]] for i in range(40, 79)]
    printed = runmodel("perplexity", *tiny, "--file", "-", "--context", 80, stdin=TEXT).stdout
    assert float(printed.split()[-1]) == pytest.approx(math.exp(np.mean(scores)), rel=2e-3)
    assert "fewer than one window" in failure("perplexity", *tiny, "--file", "-", stdin=TEXT)


@pytest.mark.sanitize
def test_bench_runs_the_passes_that_it_reports(tiny, tmp_path):
    stats = tmp_path / "stats.json"
    arguments = "-p", 20, "-n", 4, "--depth", 10, "--reps", 2, "--json", "--stats", stats
    report = json.loads(runmodel("bench", *tiny, *arguments).stdout)
    assert report["prefill_tokens_per_s"] > 0 and report["decode_tokens_per_s"] > 0
    assert json.loads(stats.read_text())["tokens"] == 10 + (1 + 2) * 20 + 1 + 2 * 4


@pytest.mark.sanitize
def test_tokenize_reads_text_and_chat_requests(tiny, tmp_path):
    ids = runmodel("tokenize", *tiny, "--raw", stdin=TEXT).stdout
    assert list(map(int, ids.split())) == tiny_model("qwen3").tokens
    body, template = tmp_path / "chat.json", tmp_path / "own.jinja"
    body.write_text(json.dumps({"messages": [{"role": "user", "content": "Hi"}]}))
    template.write_text("{{ greeting }} {{ messages[0].content }}")
    arguments = "--messages", body, "--text", "--chat-template", template
    kwargs = "--set", "chat.template_kwargs.greeting=Hello"
    assert runmodel("tokenize", *tiny, *arguments, *kwargs).stdout == "Hello Hi"


def test_devices_lists_each_card_or_says_why_there_is_none():
    listed = json.loads(runmodel("devices", "--json", env=emulated("64MiB,1GiB")).stdout)["devices"]
    assert [device["name"] for device in listed] == ["cpu", "cuda:0", "cuda:1"]
    assert [device["memory_bytes"] for device in listed[1:]] == [2**26, 2**30]
    assert re.search(r"^no GPU: \w", runmodel("devices", env=emulated("")).stdout, re.MULTILINE)


@pytest.mark.sanitize
def test_help_lists_the_commands_and_each_has_examples():
    overview = runmodel("--help").stdout
    for command in COMMANDS:
        assert f"\n  {command} " in overview
        assert f"runmodel {command}" in runmodel(command, "-h").stdout.split("Examples:")[1]
    assert re.fullmatch(r"runmodel \(Tandem\) \d+\.\d+\.\d+\n", runmodel("--version").stdout)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "there is no prompt"),
        (["--promt", "a"], "unknown flag --promt"),
        (["hello"], 'unknown command "hello"'),
        (["plan", "extra"], 'unexpected argument "extra"'),
        (["plan", "--temp", "1"], "--temp does not apply here"),
        (["-p"], "-p needs a value"),
        (["-p", "a", "-n", "many"], '-n: "many" is not a whole number'),
        (["-p", "a", "--temp", "-1"], "--temp: -1 is outside"),
        (["-p", "a", "--top-k", "1.5"], "--top-k: 1.5 is not a whole number"),
        (["-p", "a", "--threads", "0"], "--threads: 0 is not"),
        (["-p", "a", "--stop", ""], "--stop: the text is empty"),
        (["-p", "a", "--raw", "--system", "b"], "--system needs the chat template"),
        (["-p", "a", "--raw=1"], "--raw takes no value"),
        (["plan", "--set", "cpu_moe"], "should be KEY=VALUE"),
        (["plan", "--set", "cpu_mo=true"], 'did you mean "cpu_moe"?'),
        (["plan", "--set", "placement=[{"], "not valid JSON"),
        (["plan", "--set", "model.a=1"], '"model" is a string and has no keys'),
        (["logits", "--tokens", "1"], "logits needs --tokens and --out"),
        (["logits", "--tokens", "1,x", "--out", "unused"], "--tokens: expected ids"),
        (["bench", "-p", "0", "-n", "0"], "nothing to measure"),
        (["perplexity"], "perplexity needs --file"),
        (["tokenize", "--text"], "--messages FILE"),
    ],
)
def test_wrong_usage_is_one_message_and_status_2(tiny, arguments, message):
    assert message in failure(*tiny, *arguments, status=2)


@pytest.mark.sanitize
def test_a_failure_spares_an_older_result(tiny, tmp_path):
    out = tmp_path / "logits.npy"
    out.write_text("older")
    assert "token id 999999 is out of range" in failure(
        *logits_arguments(tiny[1], [1, 999999], out)
    )
    assert out.read_text() == "older" and list(tmp_path.iterdir()) == [out]


@pytest.mark.sanitize
def test_files_that_cannot_be_used_are_named(tiny, tmp_path):
    absent = tmp_path / "absent" / "file"
    for arguments in (
        ("plan", "--config", absent),
        ("plan", "--model", absent),
        ("devices", "--stats", absent),
        ("perplexity", *tiny, "--file", absent),
        ("tokenize", *tiny, "--messages", absent),
        ("tokenize", *tiny, "--chat-template", absent),
        logits_arguments(tiny[1], [1], absent),
    ):
        assert str(absent) in failure(*arguments)


def on_terminal(*arguments):
    command = str(BUILD / "runmodel")
    return pexpect.spawn(command, list(map(str, arguments)), encoding="utf-8", timeout=60)


def test_ctrl_c_stops_an_answer_and_the_chat_goes_on(real_model):
    chat = on_terminal("--model", real_model, "--temp", 0, "-n", 150)
    chat.expect_exact("> ")
    chat.send("half a line")
    chat.expect_exact("half a line")
    chat.sendintr()
    chat.expect_exact("> ")
    chat.sendline("Write a very long story about a lighthouse keeper named Zoë.")
    chat.expect(r"Zoë\.\s+\w+ \w+ \w+")
    chat.sendintr()
    chat.expect(r"answer: (\d+) tokens")
    assert int(chat.match[1]) < 150
    chat.expect_exact("> ")
    chat.sendline(QUESTION)
    chat.expect(r"prompt: \d+ tokens \((\d+) cached\)")
    assert int(chat.match[1]) > 40
    chat.expect_exact("> ")
    chat.sendeof()
    assert chat.wait() == 0


@pytest.mark.sanitize
def test_a_chat_drops_its_oldest_turns_and_survives_a_message_that_is_too_long(tiny):
    alone = runmodel(*tiny, "-p", "a\nb", "-n", 1).stderr
    chat = on_terminal(*tiny, "--context", 64, "-n", 4, "--seed", 3)
    for line, reply in (
        ("one", "answer: "),
        ("x" * 70, "maximum context length is 64"),
        ("z" * 35, r"oldest turns \(1\) were dropped"),
        ("/clear", ""),
        ("a\\\nb", re.search(r"prompt: \d+ tokens", alone)[0]),
    ):
        chat.expect_exact("> ")
        chat.sendline(line)
        chat.expect(reply or "/clear")
    chat.expect_exact("> ")
    chat.sendline("/exit")
    assert chat.wait() == 0


def test_ctrl_c_ends_a_single_prompt_after_writing_the_counters(real_model, tmp_path):
    stats = tmp_path / "stats.json"
    run = on_terminal("--model", real_model, "--temp", 0, "--raw", "-p", "1, 2,", "--stats", stats)
    run.expect_exact("4, 5")
    run.sendintr()
    run.expect(pexpect.EOF)
    run.close()
    assert run.signalstatus == signal.SIGINT and json.loads(stats.read_text())["passes"] > 3
