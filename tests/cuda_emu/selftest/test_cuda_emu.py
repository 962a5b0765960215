"""The emulator catches each planted bug, and passes the same program without it."""

import json
import signal

import pytest
from support import program

pytestmark = pytest.mark.sanitize(cases=0)

FOLDER = "tests/cuda_emu/selftest"
WRONG = "a wrong result"
MISSED = None

# A case, then what the plain module and the checked one say of its bug. One entry is for both.
BUGS = {
    "no_barrier_before_a_read": (WRONG, "race: "),
    "no_barrier_before_reuse": (WRONG, "race: "),
    "no_barrier_before_reuse_of_a_byte": (MISSED, "race: "),
    "no_warp_barrier": (WRONG, "race: "),
    "shuffle_for_a_warp_barrier": (MISSED, "race: a kernel reads what thread"),
    "warp_barrier_for_a_block_barrier": (WRONG, "race: "),
    "sum_without_atomics": (MISSED, "race: "),
    "return_before_a_barrier": ("but thread 32 has returned",),
    "two_different_barriers": ("but thread 1 is at __syncthreads (thread_bugs.cu",),
    "shuffle_in_a_branch": ("divergence: ",),
    "shuffle_from_a_returned_lane": ("needs lane 16, which takes no part",),
    "lane_outside_its_mask": ("needs lane 16, which takes no part",),
    "no_barrier_before_ldmatrix": (MISSED, "or else lacks a barrier"),
    "misaligned_ldmatrix": ("a row of ldmatrix needs 16-byte alignment",),
    "ldmatrix_in_a_branch": ("thread 1 is at a tensor-core instruction (fragments.cu",),
    "shared_overrun": ("offset 256 of the 256 bytes of shared `row`",),
    "dynamic_shared_overrun": ("offset 256 of the 256 bytes of shared `dynamic_shared()`",),
    "uninitialised_shared_memory": (WRONG, "uninitialised"),
    "shared_memory_kept_over_a_poll": (WRONG, "uninitialised"),
    "shared_vector_without_alignas": (MISSED, "needs 16-byte alignment"),
    "too_much_shared_memory": ("49408 bytes with `one_too_many`",),
    "stack_overrun": ("overran its stack",),
    "write_past_the_end": ("offset 256 of a 256-byte device allocation of card 0, in ",),
    "write_into_the_padding": ("out of bounds: offset 244 of a 244-byte",),
    "read_past_the_end": ("in increment_kernel(int*, int const*, int), block (1, 0, 0)",),
    "read_before_the_start": (WRONG, "out of bounds: offset -4 "),
    "uninitialised_global_memory": (WRONG, "uninitialised: offset 252 "),
    "memcpy_past_the_end": (MISSED, "reads 13 bytes out of bounds"),
    "misaligned_vector_load": (MISSED, "needs 16-byte alignment: offset 8 "),
    "graph_of_stale_arguments": (WRONG,),
    "graph_outlives_its_memory": ("of a freed 400-byte device allocation",),
    "graph_launched_after_its_destruction": ("cudaGraphLaunch uses a null or destroyed graph",),
    "write_past_a_carve": (MISSED, "the guard allows: offset 512 "),
    "carve_used_after_a_reset": (WRONG, "reads 4 bytes outside the spans"),
    "guard_lifted_in_part": (MISSED, "the guard allows: offset 252 "),
    "product_past_a_carve": ("cuBLAS writes 8 bytes outside the spans",),
    "data_left_in_the_blas_workspace": (WRONG,),
    "product_on_the_wrong_device": ("the handle is card 0's, but the current device is 1",),
    "product_on_the_default_stream": ("default stream",),
    "host_reads_device_memory": ("the host touched offset 28 ",),
    "kernel_reads_pinned_memory": ("card 0 cannot reach: offset 0 of a 256-byte pinned",),
    "kernel_writes_pageable_memory": ("card 0 cannot reach: pageable host memory",),
    "host_pointer_inside_an_argument": (MISSED, "reads 4 bytes that card 0 cannot reach"),
    "kernel_reads_another_card": ("device allocation of card 0, in ",),
    "kernel_uses_freed_memory": ("of a freed 256-byte device allocation",),
    "host_uses_freed_pinned_memory": ("the host touched offset 0 of a freed 4-byte pinned",),
    "freed_twice": ("cudaFree cannot free offset 0 of a freed",),
    "copy_past_the_end": ("a copy writes 260 bytes out of bounds",),
    "copy_in_the_wrong_direction": ("puts the source on a device",),
    "no_wait_for_an_upload": ("race: a copy", "race: a kernel reads what another stream writes"),
    "no_wait_before_overwriting": (WRONG, "race: a kernel reads what another stream writes"),
    "no_wait_but_a_lucky_order": (MISSED, "race: a kernel reads what another stream writes"),
    "upload_overlaps_a_slot_in_use": (MISSED, "with no wait between: offset 796 "),
    "chain_of_waits_with_a_gap": ("race: a copy reads what another stream writes",),
    "wait_before_the_record": ("race: a copy reads what another stream writes",),
    "no_wait_between_cards": ("race: a copy reads what another stream writes",),
    "pinned_buffer_reused_early": (WRONG,),
    "result_read_after_one_poll": (WRONG,),
    "staging_freed_under_another_card": ("a copy writes 400 bytes after they were freed",),
    "launch_on_the_wrong_device": ("the stream is card 0's, but the current device is 1",),
    "launch_after_the_context_is_popped": ("the stream is card 1's, but the current device is 0",),
    "launch_on_the_default_stream": ("default stream",),
    "event_of_another_card": ("the event is card 0's, but the stream is card 1's",),
    "stream_used_after_destruction": ("destroyed stream",),
    "block_too_large": ("outside the limits: grid (1, 1, 1), block (32, 33, 1)",),
    "grid_too_tall": ("outside the limits: grid (1, 65536, 1)",),
    "empty_grid": ("outside the limits: grid (0, 1, 1)",),
    "too_much_dynamic_shared_memory": ("49153 shared bytes",),
}

LAYOUTS = ["mma_has_the_layouts_of_cutlass", "ldmatrix_has_the_layouts_of_cutlass"]
FACTS = [
    *LAYOUTS,
    "warps_are_cut_from_a_block_in_order_of_x_y_z",
    "shuffles_keep_to_their_group",
    "shuffles_carry_floats_and_wide_integers",
    "halves_of_a_warp_shuffle_apart",
    "votes_count_the_lanes_that_exist",
    "atomics_return_the_old_value",
    "bytewise_arithmetic_is_right_for_every_pair_of_bytes",
    "bit_functions_give_known_values",
    "float_functions_round_and_saturate_as_on_a_card",
    "host_threads_drive_two_cards_at_once",
    "every_thread_gets_one_turn",
    "loads_are_counted_by_warp_and_sector",
    "a_crew_does_each_piece_once_however_long_it_waits",
    "a_block_leaves_its_piece_only_if_the_last_will_see_that",
]


def run_case(*arguments, checked=False, status=0, **settings):
    env = program.emulated("1MiB,1MiB,1MiB:integrated") | settings
    module = program.BUILD / FOLDER / ("libcases-checked.so" if checked else "libcases.so")
    return program.run(f"{FOLDER}/cuda-emu-driver", module, *arguments, env=env, status=status)


def fault_of(*arguments, **options):
    (line,) = run_case(*arguments, status=-signal.SIGABRT, **options).stderr.splitlines()
    assert line.startswith("cuda emulator: ")
    return line


def test_every_case_is_tested():
    assert sorted(run_case().stdout.split()) == sorted([*BUGS, *FACTS])


@pytest.mark.parametrize("case", BUGS)
def test_a_planted_bug_is_caught_and_its_twin_passes(case):
    for checked, symptom in [(False, BUGS[case][0]), (True, BUGS[case][-1])]:
        assert run_case(case, checked=checked).stdout == "right\n"
        if symptom == WRONG:
            assert run_case(case, "bug", checked=checked).stdout == "wrong\n"
        elif symptom is not MISSED:
            assert symptom in fault_of(case, "bug", checked=checked)


@pytest.mark.parametrize("case", FACTS)
def test_builtins_behave_as_on_a_card(case):
    assert run_case(case).stdout == "right\n"
    assert run_case(case, checked=True).stdout == "right\n"


@pytest.mark.parametrize("case", LAYOUTS)
def test_turing_gives_the_same_fragments_and_pascal_has_no_tensor_cores(case):
    assert run_case(case, TANDEM_EMU_GPUS="1MiB:turing").stdout == "right\n"
    assert "sm_61 lacks the tensor-core" in fault_of(case, TANDEM_EMU_GPUS="1MiB:pascal")


def test_the_seed_alone_decides_the_order_of_threads():
    first, again, other = (
        run_case("every_thread_gets_one_turn", TANDEM_EMU_SEED=seed).stderr for seed in (1, 1, 2)
    )
    assert first == again != other
    assert {"0", "127"} <= set((first + other).split())


def test_the_report_counts_what_a_program_did(tmp_path):
    path = tmp_path / "report.json"
    run_case("no_wait_between_cards", TANDEM_EMU_REPORT=path)
    counters = ["launches", "bytes_from_host", "bytes_to_host", "bytes_from_peer", "host_waits"]
    counters += ["graph_captures", "graph_launches", "launches_in_graphs"]
    idle = dict.fromkeys([*counters, "peak_bytes"], 0) | {"has_context": False}
    used = idle | {"has_context": True, "peak_bytes": 512}
    assert json.loads(path.read_text()) == {
        "live_allocations": 0,
        "live_streams": 0,
        "live_events": 0,
        "live_handles": 0,
        "live_graphs": 0,
        "pageable_copy_bytes": 0,
        "pinned_bytes": 400,
        "products_without_workspace": 0,
        "cards": [
            used | {"launches": 1, "bytes_from_host": 400},
            used | {"bytes_from_peer": 400, "bytes_to_host": 400, "host_waits": 1},
            idle,
        ],
    }


def test_the_log_gains_the_calls_in_the_order_that_the_host_made_them(tmp_path):
    path = tmp_path / "log"
    path.write_text("earlier\n")
    run_case("no_wait_between_cards", TANDEM_EMU_LOG=path)
    assert path.read_text().splitlines() == [
        "earlier",
        "copy 0 0 h2d 400",
        "launch 0 0 increment_kernel",
        "copy 1 0 d2d 400",
        "copy 1 0 d2h 400",
        "wait 1",
    ]


def test_a_graphs_kernels_are_logged_and_counted_at_each_launch(tmp_path):
    log, report = tmp_path / "log", tmp_path / "report.json"
    run_case("graph_of_stale_arguments", TANDEM_EMU_LOG=log, TANDEM_EMU_REPORT=report)
    launch = ["graph 0 0 1", "launch 0 0 increment_kernel"]
    assert log.read_text().splitlines()[2:-2] == ["capture 0 0 1", *launch, *launch]
    counters = json.loads(report.read_text())
    expected = {"launches": 2, "launches_in_graphs": 2, "graph_launches": 2, "graph_captures": 1}
    assert counters["cards"][0].items() >= expected.items() and counters["live_graphs"] == 0


@pytest.mark.parametrize(
    "name, value",
    [
        ("TANDEM_EMU_GPUS", "256MB"),
        ("TANDEM_EMU_GPUS", "1MiB,"),
        ("TANDEM_EMU_GPUS", "1MiB:fast"),
        ("TANDEM_EMU_GPUS", ",".join(["1MiB"] * 17)),
        ("TANDEM_EMU_POLLS", "0"),
        ("TANDEM_EMU_POLLS", "seldom"),
        ("TANDEM_EMU_LOG", "/"),
        ("TANDEM_EMU_FAIL", "cudaMalloc"),
        ("TANDEM_EMU_FAIL", "cudaMalloc:0"),
        ("TANDEM_EMU_FAIL", "cudaMalloc:1:oom"),
    ],
)
def test_a_mistyped_setting_is_a_fault(name, value):
    assert name in fault_of("freed_twice", **{name: value})
