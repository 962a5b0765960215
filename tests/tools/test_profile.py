"""`runmodel bench --profile` counts what the model's file and its recipe say that a token needs."""

import json
import re

import gguf
import pytest
from support.program import emulated, runmodel
from support.tiny_models import tiny_model
from support.tiny_recipes import RECIPES

PROMPT, ANSWER, DEPTH, REPS = 20, 3, 40, 2
RUN = "-p", PROMPT, "-n", ANSWER, "--depth", DEPTH, "--reps", REPS, "--profile"
ON_CPU = "--set", "default_device=cpu"


def profiles(model, *arguments, **options):
    result = runmodel("bench", "--model", model, *RUN, "--json", *arguments, **options)
    report = json.loads(result.stdout)
    return report["prefill_profile"], report["decode_profile"]


def total(profile, kind, field):
    return sum(op[field] for op in profile["ops"] if kind in op["name"])


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["llama-wide", "qwen3moe-wide"])
def test_generation_reads_each_matrix_once_a_token_and_only_the_chosen_experts(name):
    model, config = tiny_model(name).quantized("Q4_K_M"), RECIPES[name].config
    used = config.get("num_experts_per_tok", 1) / config.get("num_experts", 1)
    matrices = [
        (tensor, used if "_exps" in tensor.name else 1)
        for tensor in gguf.GGUFReader(model).tensors
        if len(tensor.shape) > 1 and tensor.name != "token_embd.weight"
    ]
    _, decode = profiles(model, *ON_CPU)
    tokens = ANSWER * REPS
    assert decode["tokens"] == decode["passes"] == tokens
    expected = {
        "bytes": sum(int(tensor.n_bytes) * share for tensor, share in matrices),
        "operations": sum(2 * int(tensor.n_elements) * share for tensor, share in matrices),
    }
    for field, each in expected.items():
        assert decode[field] - total(decode, "attention", field) == each * tokens
        assert decode[field] == total(decode, "", field)


def test_a_prompt_reads_an_expert_once_however_many_tokens_choose_it():
    prefill, _ = profiles(tiny_model("qwen3moe").gguf, *ON_CPU)
    (experts,) = (op for op in prefill["ops"] if "experts" in op["name"])
    assert "experts F32/F32/F32 32x64, 2 of 8" in experts["name"]
    assert (prefill["tokens"], prefill["passes"]) == (PROMPT * REPS, REPS)
    assert experts["calls"] == 4 * REPS
    weights = 3 * 32 * 64
    assert 2 <= experts["bytes"] / experts["calls"] / (4 * weights) <= 8
    # The last layer's are needed only for the last token.
    tokens = experts["operations"] / (2 * 2 * weights) / REPS
    assert tokens in (4 * PROMPT, 3 * PROMPT + 1)


@pytest.mark.parametrize(("name", "window"), [("llama", 10**6), ("mistral", 21)])
def test_attention_counts_the_positions_that_it_sees(name, window):
    prefill, decode = profiles(tiny_model(name).folder, *ON_CPU)
    layers, heads, kv_heads, head_size = 4, 6, 2, 16
    position_bytes = 2 * kv_heads * head_size * 2

    def seen(tokens):
        return [range(max(0, p + 1 - window), p + 1) for p in range(DEPTH, DEPTH + tokens)]

    reads = [(prefill, PROMPT, len(set().union(*seen(PROMPT))))]
    reads += [(decode, ANSWER, sum(map(len, seen(ANSWER))))]
    for profile, tokens, positions in reads:
        terms = 2 * heads * head_size * sum(map(len, seen(tokens)))
        assert total(profile, "attention", "operations") == REPS * layers * 2 * terms
        assert total(profile, "attention", "bytes") == REPS * layers * positions * position_bytes


def test_the_rows_add_up_to_the_time_that_the_rates_come_from(tmp_path):
    stats = tmp_path / "stats.json"
    arguments = "--model", tiny_model("qwen3").gguf, *RUN, *ON_CPU, "--json", "--stats", stats
    report = json.loads(runmodel("bench", *arguments).stdout)
    for phase, tokens in [("prefill", PROMPT), ("decode", ANSWER)]:
        profile = report[f"{phase}_profile"]
        times = [op["seconds"] for op in profile["ops"]]
        assert times == sorted(times, reverse=True) and profile["outside_ops_seconds"] > 0
        timed = sum(tokens / rate for rate in report[f"{phase}_range"])
        assert sum(times) + profile["outside_ops_seconds"] == pytest.approx(timed, rel=1e-4)
        assert "gpu_wait_seconds" not in profile
    assert json.loads(stats.read_text())["allocations_after_load"] == 0


@pytest.mark.sanitize
def test_the_table_has_fused_ops_in_one_row_and_only_the_phases_that_ran():
    model = "--model", tiny_model("llama").gguf, *ON_CPU
    table = runmodel("bench", *model, "-p", 0, "-n", 5, "--reps", 2, "--profile").stdout
    assert "decode: 10 tokens in 10 passes" in table
    assert "prefill" not in table and "GPU" not in table
    for name in ["F32 96x96 + F32 32x96 + F32 32x96", "F32 160x96 + F32 160x96 + swiglu"]:
        assert re.search(
            rf"matmul {re.escape(name)}.* 40 +[\d.]+ +[\d.]+% +[\d.]+ +[\d.]+\n", table
        )
    *shares, whole = map(float, re.findall(r"([\d.]+)%", table))
    assert "outside ops" in table and whole == 100
    assert sum(shares) == pytest.approx(100, abs=0.05 * len(shares))
    assert "profile" not in runmodel("bench", *model, "-p", 4, "-n", 2, "--json").stdout


def test_a_gpus_time_is_one_row_and_the_table_says_so():
    model, env = tiny_model("qwen3moe").gguf, emulated("256MiB")
    settings = "default_device=cuda:0", "cpu_moe=true", "expert_cache=0", "context=64"
    arguments = [word for setting in settings for word in ("--set", setting)]
    _, decode = profiles(model, *arguments, env=env)
    assert decode["gpu_wait_seconds"] > 0 and decode["outside_ops_seconds"] > 0
    assert [op["name"].split()[0] for op in decode["ops"]] == ["experts"]
    table = runmodel("bench", "--model", model, *RUN, *arguments, env=env).stdout
    assert "waiting for a GPU" in table and "Only the CPU's ops are timed" in table
