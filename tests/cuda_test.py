"""The CUDA back end from the command line, and ranks under mpirun."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ROOT

LOG = ROOT / "build/entrances.log"
GOLDEN = ROOT / "golden/data/toy-original.h5"


@pytest.mark.skipif(not LOG.exists(), reason="built without the CUDA Toolkit")
def test_no_kernel_spills_a_register():
    log = LOG.read_text()
    assert set(re.findall(r"for '(sm_\d+)'", log)) == {"sm_80", "sm_90"}
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


@pytest.mark.skipif(not LOG.exists(), reason="built without the CUDA Toolkit")
def test_products_load_the_next_weights_before_they_multiply():
    ptx = (ROOT / "build/nvcc/entrances.compute_80.ptx").read_text()
    products = [text for text in ptx.split(".entry ")[1:] if "Tiled" in text.partition("(")[0]]
    assert len(products) == 4
    for kernel in products:
        loads, multiplies, _ = kernel.split("bar.sync")[1].partition("fma.rn.f32")
        assert multiplies
        assert len(re.findall(r"ld(\.global)?\.v4\.[fb]32", loads)) == 4


def test_launches_stand_beside_estimated_limits(lockstep):
    text = lockstep("kernels", "--model", "toy", "--tokens", 1, "--repeats", 1, "--out", ".").stdout
    assert "us on H100 (estimate)" in text
    cases = json.loads((lockstep.folder / "report.json").read_text())["cases"]
    (attend,) = (case for case in cases if case["name"].startswith("Attend"))
    assert [launch["kernel"] for launch in attend["launches"]] == ["ScoreRows", "SumRows"]
    assert sum(launch["macs"] for launch in attend["launches"]) == attend["macs"]


SMALL_DEVICE = {
    "DSV41_BACKEND": "cuda-sim",
    "DSV41_HC_PREFILL_CHUNK": "4",
    "DSV41_EP_PREALLOC_TOKENS": "0",
}
SHORT_CHECK = ("check", "--suites", "shards,prefix,snapshot", "--contexts", 8, "--blocks", 1)


def test_a_device_that_is_too_small_leaves_the_check_undecided(lockstep):
    result = lockstep(*SHORT_CHECK, status=3, **SMALL_DEVICE, DSV41_SIM_MEMORY_GB="0.0002")
    assert re.search("out of memory on the GPU: it needs .* for weights", result.stdout)


@pytest.mark.full
def test_single_steps_of_gpu_check_add_to_one_report(lockstep):
    def only(steps):
        command = [ROOT / "scripts/gpu-check", "--rehearse", "--only", steps, "--out", "out"]
        return subprocess.run(command, cwd=lockstep.folder, env=lockstep.environment).returncode

    assert [only(steps) for steps in ("goldens", "nccl,kernels", "nccl", "other")] == [0, 0, 3, 2]
    report = (lockstep.folder / "out/report.md").read_text()
    assert "| goldens | pass |\n| kernels | pass |\n| check | not run yet |" in report


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="there is a driver")
@pytest.mark.parametrize("command", [("check",), ("bench",), ("golden", "verify"), ("kernels",)])
def test_no_gpu_is_said_in_one_line(lockstep, command):
    words = "no NVIDIA driver" if LOG.exists() else "no CUDA Toolkit"
    assert words in lockstep.refusal(*command, DSV41_BACKEND="cuda")


@pytest.mark.parametrize("gemm", ["exact", "cublas"])
def test_bench_shows_the_device(lockstep, gemm):
    options = (
        "--rows",
        "decode",
        "--contexts",
        "8",
        "--steps",
        "2",
        "--repeats",
        "1",
        "--no-probes",
    )
    lockstep("bench", *options, DSV41_BACKEND="cuda-sim", DSV41_GEMM=gemm)
    report = json.loads((lockstep.folder / "report.json").read_text())
    (row,) = report["cases"]
    assert row["device_peak_bytes"] > sum(row["committed_bytes"].values())
    assert row["device_seconds"] > 0
    assert ("not exact" in report["isa"], "digest" not in row) == (gemm == "cublas",) * 2


@pytest.mark.full
def test_cublas_is_checked_as_an_external_engine(lockstep):
    options = ("--suites", "noise")
    report = lockstep.report(*options, DSV41_BACKEND="cuda-sim", DSV41_GEMM="cublas")
    assert {case.get("against") for case in report["cases"]} == {"noise"}
    assert "not exact" in report["notes"][-1]


@pytest.mark.full
@pytest.mark.parametrize(("backend", "tokens"), [("cuda-sim", "1"), ("cuda-sim-reversed", "17")])
def test_each_kernel_at_the_released_shape(lockstep, backend, tokens):
    output = lockstep("kernels", "--tokens", tokens, "--repeats", "1", DSV41_BACKEND=backend).stdout
    assert "29 of 29" in output


@pytest.mark.full
def test_the_bundle_runs_elsewhere(lockstep):
    subprocess.run([ROOT / "scripts/gpu-check", "--pack", lockstep.folder / "b.tar.gz"], check=True)
    assert (lockstep.folder / "b.tar.gz").stat().st_size < 64 * 2**20
    shutil.unpack_archive(lockstep.folder / "b.tar.gz", lockstep.folder / "far away")
    script = lockstep.folder / "far away/lockstep-gpu/gpu-check"
    subprocess.run(
        [script, "--rehearse", "--out", "out"],
        cwd=lockstep.folder,
        env=lockstep.environment,
        check=True,
    )
    assert "| goldens | pass |" in (lockstep.folder / "out/report.md").read_text()


def test_graphs_are_tested_whatever_the_shards(lockstep):
    options = ("--suites", "graphs", "--contexts", "200", "--fault", "graph-frozen-length")
    lockstep("check", *options, "--blocks", "1", DSV41_EP_SHARDS="5,7", status=1)


def test_layouts_are_shown_and_swept(lockstep):
    shown = lockstep("inspect", DSV41_BACKEND="cuda", DSV41_EP_SHARDS="77,77,77,77,76").stdout
    assert re.findall(r"on rank .*: (\d+) experts", shown) == ["3", "2", "3", "2", "2"]
    assert "a count for each rank" in lockstep.refusal("sweep", "DSV41_EP_SHARDS=5,7")


def mpirun(lockstep, ranks, *arguments, **knobs):
    if not (lockstep.build / "lockstep-mpi").exists():
        pytest.skip("built without MPI")
    allow = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    loopback = ("--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo")
    launch = ["mpirun", "--oversubscribe", "--bind-to", "none", *loopback, "-np", str(ranks)]
    return subprocess.Popen(
        [*launch, lockstep.program, *map(str, arguments)],
        cwd=lockstep.folder,
        env=lockstep.environment | allow | knobs,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.parametrize(
    ("ranks", "knobs"),
    [
        (1, {}),
        (2, {}),
        (5, {"DSV41_EP_SHARDS": "77,77,77,77,76"}),
        (3, {"DSV41_EP_SHARDS": "0,11,1", "DSV41_BACKEND": "cuda-sim", "DSV41_EP_LINK": "nccl"}),
        (2, {"DSV41_BACKEND": "cuda-sim", "DSV41_EP_LINK": "mpi"}),
    ],
)
def test_ranks_give_the_bits_of_the_goldens(lockstep, ranks, knobs):
    paths = [GOLDEN] if "DSV41_BACKEND" in knobs else [GOLDEN, GOLDEN.with_name("tall-32k.h5")]
    job = mpirun(lockstep, ranks, "golden", "verify", *paths, **knobs)
    output = job.communicate(timeout=300)[0]
    assert (job.returncode, output.count("PASS")) == (0, 1), output


def test_commands_that_fork_reach_the_ranks(lockstep):
    job = mpirun(
        lockstep, 2, "check", "--suites", "shards,snapshot", "--contexts", "40", "--blocks", "3"
    )
    output = job.communicate(timeout=300)[0]
    assert job.returncode == 0, output
    assert "2 ranks" in output
    job = mpirun(lockstep, 2, "knobs", DSV41_EP_SHARDS="1,2,3")
    assert "3 counts, but there are 2 ranks" in job.communicate(timeout=300)[0]
    assert job.returncode == 2
    job = mpirun(lockstep, 2, "golden", "verify", GOLDEN, DSV41_EP_LINK="nccl")
    assert "a GPU of its own" in job.communicate(timeout=300)[0]


def test_no_rank_gets_more_experts_than_its_own_or_gets_them_twice(lockstep):
    """One device holds half of these experts, and not all."""
    shape = ("--set", "n_routed_experts=3000", "--set", "max_position_embeddings=64")
    lockstep("synth", "toy", "--out", "m", *shape)
    half = sum(path.stat().st_size for path in lockstep.folder.glob("m/*.safetensors")) / 2
    knobs = SMALL_DEVICE | {"DSV41_SIM_MEMORY_GB": f"{1.4 * half / 2**30:.6f}"}
    options = ("check", "--model", "m", "--suites", "shards", "--contexts", 4, "--blocks", 1)
    lockstep(*options, status=3, **knobs)
    job = mpirun(lockstep, 2, *options, **knobs)
    output = job.communicate(timeout=300)[0]
    assert job.returncode == 0, output


def rank_one_of(job):
    for pid in Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split():
        if b"OMPI_COMM_WORLD_RANK=1" in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            return int(pid)
    raise AssertionError("no rank 1")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_silent_rank_ends_the_job(lockstep, how):
    job = mpirun(lockstep, 2, "worker", DSV41_EP_TIMEOUT="5" if how == signal.SIGSTOP else "600")
    print('{"id": 1, "op": "open", "protocol": 1, "model": "toy"}', file=job.stdin, flush=True)
    assert '"vocab"' in job.stdout.readline()
    os.kill(rank_one_of(job), how)
    time.sleep(0.1)
    feed = {"id": 2, "op": "feed", "tokens": list(range(50)), "logits": "none"}
    print(json.dumps(feed), file=job.stdin, flush=True)
    assert job.wait(timeout=120) != 0
    output = job.stdout.read()
    assert '"position"' not in output
    assert ("rank 1 has been silent" if how == signal.SIGSTOP else "signal 9") in output
