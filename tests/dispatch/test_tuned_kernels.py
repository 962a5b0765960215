"""Generation's launches, counted on the emulator, and the self-check of the tuned kernels."""

import json
from itertools import pairwise

import pytest
from support.logits import QUANTIZED_TOLERANCE, logit_error, run_logits
from support.placements import Run, write_config
from support.program import SOURCE, emulated, failure, runmodel
from support.program import run as run_program

TOKENS = [3 + 7 * i for i in range(21)]  # in batches of 20: a prompt, and then one token
WIDEST_DENSE = "small-dense,layers=2,width=16384"
DEEPSEEK_V2_LITE = "deepseek-v2-lite,layers=3,experts=8,hidden=256,vocabulary=512"
DEEPSEEK_V3 = "deepseek-v3,layers=5,experts=8,hidden=256,vocabulary=512"


def made_model(folder, shape, types="Q4_K_M"):
    path = folder / f"{shape}.gguf"
    run_program("tests/make-model", shape, types, path)
    return path


def on_gpu(folder, model, **settings):
    return write_config(folder, model=model, context=256, default_device="cuda:0", **settings)


def launches_in_a_pass(folder, model, batch):
    config = on_gpu(folder, model, gpu_tuning={"graphs": False})
    one, two = (
        Run(config, model, TOKENS[: passes * batch], "--batch", batch, env=emulated("64MiB"))
        for passes in (1, 2)
    )
    return two.emulator["cards"][0]["launches"] - one.emulator["cards"][0]["launches"]


def launches_between_attentions(folder, shape, types, batch):
    model, log = made_model(folder, shape, types), folder / f"{types}.calls"
    config = on_gpu(folder, model, gpu_tuning={"graphs": False})
    env = emulated("4GiB") | {"TANDEM_EMU_LOG": log}
    Run(config, model, TOKENS[:batch], "--batch", batch, env=env)
    launches = [line for line in log.read_text().splitlines() if line.startswith("launch")]
    attentions = [i for i, line in enumerate(launches) if "tiled" in line]
    return [second - first for first, second in pairwise(attentions)]


@pytest.mark.parametrize(
    ("shape", "batch", "most"),
    [
        ("small-dense", 1, 10),
        ("small-dense", 8, 10),
        ("small-moe", 1, 14),
        ("small-moe", 8, 14),
        ("small-sinks", 1, 14),
        ("small-recurrent", 1, 14),
        ("small-latent", 1, 14),
        ("small-latent", 8, 14),
        ("small-layer-inputs", 1, 10),
        ("small-layer-inputs", 8, 10),
    ],
)
def test_a_layer_takes_few_kernels(tmp_path, shape, batch, most):
    shallow, deep = (
        launches_in_a_pass(tmp_path, made_model(tmp_path, f"{shape},layers={layers}"), batch)
        for layers in (4, 8)
    )
    assert 0 < (deep - shallow) / 4 <= most


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize(
    ("shape", "limits"),
    [
        ("small-layer-inputs,layers=3,width=2560,heads=8,head_size=256", [10, 10]),
        pytest.param(WIDEST_DENSE, [10], marks=pytest.mark.exhaustive),
        pytest.param(DEEPSEEK_V2_LITE, [8, 10], marks=pytest.mark.exhaustive),
        pytest.param(DEEPSEEK_V3, [9, 9, 9, 11], marks=pytest.mark.exhaustive),
    ],
)
def test_so_does_one_whose_rows_are_as_long_as_a_real_model_s(tmp_path, shape, limits, batch):
    counts = launches_between_attentions(tmp_path, shape, "Q4_K_M", batch)
    assert all(count <= most for count, most in zip(counts, limits, strict=True)), counts


@pytest.mark.parametrize("batch", [1, 8])
def test_experts_whose_gate_and_up_differ_in_type_take_one_more(tmp_path, batch):
    alike, mixed = (
        launches_between_attentions(tmp_path, "small-moe,layers=2", types, batch)
        for types in ("Q8_0", "MIXED")
    )
    assert mixed == [alike[0] + 1]


def self_check(run):
    return run.stats["devices"][1]["self_check"]


@pytest.mark.sanitize
def test_each_tuned_kernel_that_a_model_needs_is_checked(tmp_path):
    model = made_model(tmp_path, "small-moe,layers=2", "MXFP4")
    env = emulated("64MiB", checked=True, self_check=True)
    check = self_check(Run(on_gpu(tmp_path, model, cpu_moe=True), model, [1], env=env))
    assert check["failed"] == []
    assert set(check["checked"]) == {
        "row program F32",
        "matvec F32",
        "matvec Q8_0",
        "matvec MXFP4",
        "gemm Q8_0",
        "expert gemm MXFP4",
        "token attention F16",
        "prompt attention F16",
        "top-k F32",
    }


def test_the_self_check_also_walks_pages_unsplit_and_leaves_cublas_alone(tmp_path):
    model, log = made_model(tmp_path, "small-moe,layers=1"), tmp_path / "calls"
    env = emulated("64MiB", self_check=True) | {"TANDEM_EMU_LOG": log}
    Run(on_gpu(tmp_path, model), model, [1], env=env)
    lines = log.read_text().splitlines()
    assert not any("cublas" in line for line in lines)
    after_attention = [second for first, second in pairwise(lines) if "tiled" in first]
    assert any("merge_splits" in line for line in after_attention)
    assert any(line.startswith("copy") for line in after_attention)


@pytest.mark.parametrize(
    ("shape", "context"), [("small-recurrent", 2), ("small-sinks", 33), ("small-latent", 7)]
)
def test_the_self_check_stays_within_a_tiny_context(tmp_path, shape, context):
    model = made_model(tmp_path, f"{shape},layers=1")
    config = write_config(tmp_path, model=model, context=context, default_device="cuda:0")
    check = self_check(
        Run(config, model, [1], env=emulated("64MiB", checked=True, self_check=True))
    )
    assert check["checked"]
    assert check["failed"] == []


@pytest.mark.parametrize(
    ("spoiled", "name", "shape"),
    [
        ("matvecs", "matvec Q4_K", "small-moe"),
        ("row_program", "row program F32", "small-moe"),
        ("multiply_tiles", "gemm Q4_K", "small-dense"),
        ("multiply_tiles", "expert gemm Q4_K", "small-moe"),
        ("tiled", "token attention F16", "small-dense"),
        ("delta_net", "delta net F32", "small-recurrent"),
        ("top_k", "top-k F32", "small-dense"),
    ],
)
def test_a_planted_fault_is_named_and_its_kernel_is_not_used(tmp_path, spoiled, name, shape):
    model = made_model(tmp_path, f"{shape},layers=2")
    config, stats = on_gpu(tmp_path, model), tmp_path / "stats.json"
    env = emulated("64MiB", self_check=True) | {"TANDEM_EMU_SPOIL": spoiled}
    arguments = ["--config", config, "--raw", "-p", "a", "-n", 1, "--temp", 0, "--stats", stats]
    warnings = runmodel(*arguments, env=env).stderr
    assert f'warning: cuda:0: the tuned kernel "{name}" gives other results' in warnings
    failed = json.loads(stats.read_text())["devices"][1]["self_check"]["failed"]
    assert name in failed
    assert {kernel.split()[-2] for kernel in failed} == {name.split()[-2]}

    reference = run_logits(model, TOKENS, "--set", "default_device=cpu")
    logits = Run(config, model, TOKENS, "--batch", 20, env=env).logits
    assert logit_error(logits, reference) < QUANTIZED_TOLERANCE


def test_one_setting_turns_off_graphs_and_tuned_kernels(tmp_path):
    model = made_model(tmp_path, "small-recurrent")
    logs = {}
    for kernels in ("tuned", "plain"):
        env = emulated("64MiB", self_check=True) | {"TANDEM_EMU_LOG": tmp_path / kernels}
        config = on_gpu(tmp_path, model, gpu_kernels=kernels)
        run = Run(config, model, TOKENS + TOKENS[:1], "--batch", 1, env=env)
        logs[kernels] = set((tmp_path / kernels).read_text().split())
    assert self_check(run)["checked"] == []
    assert logs["tuned"] - logs["plain"] >= {"matvecs", "row_program"}


def test_the_schema_lists_the_sizes_that_the_reader_takes(tmp_path):
    schema = json.loads((SOURCE / "configs" / "placement.schema.json").read_text())
    model = made_model(tmp_path, "small-dense,layers=1")
    for key, rule in schema["properties"]["gpu_tuning"]["properties"].items():
        if isinstance(rule.get("default"), int):
            message = failure("plan", "--model", model, "--set", f"gpu_tuning.{key}=7777", status=2)
            assert message.endswith("sizes: " + ", ".join(map(str, rule["enum"])))
