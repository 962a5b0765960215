"""Runs the kernel harness on each SIMD tier: natively, or else through SIMDe or qemu-user."""

import shutil
from pathlib import Path

import pytest
from support.program import BUILD, run

HARNESS = "tests/backends/cpu/cpu-kernels"
AVX2 = {"avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
TIER_FLAGS = {
    "avx2": AVX2,
    "avxvnni": AVX2 | {"avx_vnni"},
    "avx512": AVX512,
    "avx512-vnni": AVX512 | {"avx512_vnni"},
    "avx512-bf16": AVX512 | {"avx512_vnni", "avx512_bf16"},
}
if "asimddp" in Path("/proc/cpuinfo").read_text().split():
    TIER_FLAGS["neon"] = {"asimddp"}


@pytest.mark.sanitize
@pytest.mark.parametrize("tier", TIER_FLAGS)
def test_f7_p12_kernels_agree_with_the_references(tier):
    heading, *checks = run(HARNESS, tier).stdout.splitlines()
    assert checks and all(line.split()[0] == "ok" for line in checks)
    if TIER_FLAGS[tier] <= set(Path("/proc/cpuinfo").read_text().split()):
        assert heading == tier, "a tier that Linux says this CPU has was not detected"
    assert any("BF16" in line for line in checks) == (tier == "avx512-bf16")


def on_arm(cpu, **options):
    qemu, harness = shutil.which("qemu-aarch64"), BUILD / f"{HARNESS}-arm"
    if not qemu or not harness.exists():
        pytest.skip("needs qemu-aarch64 and aarch64-linux-gnu-gcc")
    return run(qemu, "-cpu", cpu, harness, "neon", **options)


def test_f7_p12_neon_kernels_agree_with_the_references():
    heading, *checks = on_arm("cortex-a76").stdout.splitlines()
    assert heading == "neon"
    assert checks and all(line.split()[0] == "ok" for line in checks)


def test_neon_is_not_used_on_a_cpu_without_dot_products():
    assert "takes a CPU that runs it" in on_arm("cortex-a72", status=2).stderr
