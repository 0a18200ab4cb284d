"""Studies on a real Slurm and a real Ray. `make test-cluster` starts Slurm around these."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from studying import (
    SLOW,
    WALK,
    alive,
    command,
    finish,
    holder,
    trained,
    under_way,
    until,
    write_study,
)
from support import Walk

import multiq
from multiq.runs.reading import StoredRun
from multiq.studies.places.on_ray import local_cluster
from multiq.studies.watching import last_step

pytestmark = [
    pytest.mark.optimised,
    pytest.mark.cluster,
    pytest.mark.skipif("INSIDE_SLURM_NAMESPACES" not in os.environ, reason="run make test-cluster"),
]

INTERRUPTIBLE = {
    "process_group": 0,
    "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for seed in range(2):
        multiq.train("support:Walk", settings=SLOW, seed=seed, out=folder / str(seed), quiet=True)
    return [trained(folder / str(seed)) for seed in range(2)]


def runs_of(folder="studies/s"):
    study = multiq.load_study(folder)
    return [trained(study.run("base", seed)) for seed in study.design.seeds]


def slurm(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout


def jobs(*filters):
    return slurm("squeue", "--noheader", "--array", "--format=%i", *filters).split()


def restart_at_once():
    """Slurm holds a requeued job back for two minutes."""
    for job in jobs("--states=PENDING"):
        subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=False)


def test_on_slurm_a_requeued_job_goes_on_and_submitting_returns_at_once(alone):
    file = write_study({"seeds": 2, "slurm": {"minutes": 7, "options": {"comment": "a b"}}}, SLOW)
    submit = ("study", file, "--on", "slurm", "--no-wait")
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
    try:
        for _ in range(2):
            assert "Unfinished: 2 of 2 runs" in finish(command(*submit))[0]
            assert slurm("squeue", "-h", "--array", "--format=%l %k").splitlines() == 2 * [
                "7:00 a b"
            ]
    finally:
        slurm("scontrol", "update", "PartitionName=main", "State=UP")

    run = under_way()
    job = holder(run).environ()["SLURM_JOB_ID"]
    # What Slurm sends when the time is nearly up.
    holder(run).send_signal(signal.SIGUSR2)
    until(lambda: jobs("--states=PENDING"))
    saved = StoredRun(run).manifest.step
    assert 0 < last_step(run) <= saved < SLOW["steps"]
    log = (run / "metrics.csv").read_text()
    restart_at_once()
    finish(command("study", file, "--on", "slurm"))
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert (run / "metrics.csv").read_text().startswith(log)
    assert runs_of() == alone
    assert "Unfinished" not in finish(command(*submit))[0]
    assert not Path("studies/s/.scratch").exists()


def test_on_slurm_a_preempted_job_saves_and_goes_on(alone):
    study = command("study", write_study({"seeds": 1}, SLOW), "--on", "slurm")
    run = under_way()
    slurm("srun", "--partition=urgent", "--exclusive", "true")
    until(lambda: jobs("--states=PENDING"))
    assert StoredRun(run).manifest.step > 60_000
    restart_at_once()
    finish(study)
    assert runs_of() == alone[:1]


def test_on_slurm_a_job_that_runs_out_of_time_is_requeued():
    endless = SLOW | {
        "steps": 10**9,
        "evaluation.interval": 10**9,
        "output.checkpoint_seconds": 1e6,
    }
    file = write_study(
        {"seeds": 1, "slurm": {"minutes": 1}}, endless | {"output.log_interval": 10**5}
    )
    study = command("study", file, "--on", "slurm", **INTERRUPTIBLE)
    run = until(lambda: next(Path("studies/s").glob("*/seed-*"), None))
    # On a slow machine, the first job's time may go on compiling.
    until(lambda: last_step(run) or restart_at_once())
    until(lambda: jobs("--states=PENDING"))
    saved = StoredRun(run).manifest.step
    assert saved >= last_step(run) > 0
    restart_at_once()
    until(lambda: last_step(run) > saved + 100_000 or restart_at_once())

    worker = holder(run)
    os.killpg(study.pid, signal.SIGINT)
    finish(study, 130)
    until(lambda: not jobs(), 20)
    assert alive([worker]) == []
    assert StoredRun(run).manifest.step >= last_step(run) > saved


def test_on_slurm_a_killed_job_is_recorded_and_the_same_command_finishes_it(alone):
    arguments = ("study", write_study({"seeds": 2}, SLOW), "--on", "slurm")
    study = command(*arguments)
    holder(under_way()).kill()
    assert re.search("1 run failed.*\n.*Its Slurm job ended as", finish(study, 1)[0])
    finish(command(*arguments))
    assert runs_of() == alone


def test_slurms_refusal_is_one_message():
    refused = command("study", write_study({"slurm": {"partition": "none"}}), "--on", "slurm")
    errors = finish(refused, 2)[1]
    assert (errors.count("\n"), "nvalid partition" in errors) == (1, True)


def test_slurm_tunes_an_environment_that_was_handed_over():
    tuning = {"trials": 2, "seeds": 1, "ranges": {"learning.gamma": {"low": 0.5, "high": 0.9}}}
    settings = WALK | {"study.tuning": tuning}
    study = multiq.study(lambda: Walk(edge=2), seeds=1, settings=settings, on="slurm", out="a b")
    assert [*study.tuning["status"], *study.results["status"]] == 3 * ["finished"]


def test_on_ray_a_killed_worker_is_replaced(alone):
    study = command("study", write_study({"seeds": 2}, SLOW), "--on", "ray")
    worker = holder(under_way())
    assert worker.cmdline()[0].startswith("ray::")
    everything = psutil.Process(study.pid).children(recursive=True)
    worker.kill()
    finish(study)
    assert runs_of() == alone
    until(lambda: not alive(everything), 10)


def test_on_ray_ctrl_c_saves_and_leaves_no_process():
    study = command("study", write_study({"seeds": 6}, SLOW), "--on", "ray", **INTERRUPTIBLE)
    run, everything = under_way(), psutil.Process(study.pid).children(recursive=True)
    os.killpg(study.pid, signal.SIGINT)
    finish(study, 130)
    assert last_step(run) <= StoredRun(run).manifest.step < SLOW["steps"]
    until(lambda: not alive(everything), 10)


def test_a_local_ray_listens_and_connects_on_loopback_only():
    calls = "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
    prefix = ("strace", "--follow-forks", "--seccomp-bpf", "-yy", "-e", calls, "-o", "calls")
    finish(command("study", write_study({"seeds": 2}), "--on", "ray", prefix=prefix))
    lines = Path("calls").read_text().splitlines()
    address = r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    reached = {a for line in lines if " bind(" not in line for a in re.findall(address, line)}
    listening = {
        a for line in lines for a in re.findall(r"listen\(\d+<TCP\w*:\[\[?(.*?)\]?:\d+\]", line)
    }
    assert reached
    assert listening
    addresses = [ipaddress.ip_address(a.removeprefix("::ffff:")) for a in reached | listening]
    assert [a for a in addresses if not a.is_loopback] == []


def test_an_existing_ray_is_used_and_one_that_cannot_see_the_folder_is_refused():
    file = write_study({"seeds": 1})
    with local_cluster() as cluster:
        study = multiq.study(file, on="ray", out="in-use")
        assert sys.modules["ray"].is_initialized()
        asked = (
            "study",
            file,
            "--on",
            "ray",
            "--set",
            f"study.ray.address={cluster.address_info['address']}",
        )
        finish(command(*asked))
        assert runs_of() == runs_of(study.path)

        # A file system that only the command has.
        Path("private").mkdir()
        hide = (
            shutil.which("unshare"),
            "--mount",
            "sh",
            "-c",
            'mount -t tmpfs x private; "$@"',
            "-",
        )
        errors = finish(command(*asked, "--out", "private/s", prefix=hide), 2)[1]
        assert "can't see the study's folder" in errors
