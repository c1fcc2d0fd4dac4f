"""Real processes meet real faults. After each, a rerun must export what an undisturbed run does."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from folders import COMMAND, cli, exported, grid_file, write, write_task

import sb3_ablation
from sb3_ablation import InputError, load_results, run_grid, write_report
from sb3_ablation.agent.compiled import cache, jit

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")

# Seed 2 misbehaves as the file `fault` says, and names its process in the file `reached`.
FAULTY = """
import ctypes, os, pathlib, time
import gymnasium as gym

class Faulty(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        fault = pathlib.Path({folder!r}, "fault")
        if seed == 2 and fault.exists():
            kind = fault.read_text()
            fault.with_name("reaching").write_text(str(os.getpid()))
            fault.with_name("reaching").replace(fault.with_name("reached"))
            if kind == "raise":
                raise RuntimeError("<b>the pole snapped</b>")
            if kind == "crash":
                ctypes.string_at(0)
            if kind == "stuck":
                ctypes.PyDLL(None).sleep(100)  # C code that keeps the GIL
            time.sleep(100)
        return super().reset(seed=seed, options=options)
"""


class Experiment:
    def __init__(self, folder):
        self.folder = folder
        (folder / "faulty.py").write_text(FAULTY.format(folder=str(folder)))
        self.run = ["run", "--grid", str(grid_file(seeds=6, wrappers="faulty:Faulty"))]
        assert cli(*self.run, "--out", "undisturbed").returncode == 0
        self.expected = exported("undisturbed")

    def start(self, fault, *words):
        """Start a run, and wait until a worker is inside the fault. Returns the run and that worker."""
        Path("fault").write_text(fault)
        process = subprocess.Popen(
            [*COMMAND, *self.run, *words], stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        wait_for(lambda: Path("reached").exists() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        return process, psutil.Process(int(Path("reached").read_text()))

    def assert_a_rerun_recovers(self):
        Path("fault").unlink(missing_ok=True)
        assert cli(*self.run).returncode == 0
        assert exported("results") == self.expected and load_results("results").left_out() == []


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("faults"))
        return Experiment(folder)


@pytest.fixture
def experiment(shared, monkeypatch):
    monkeypatch.chdir(shared.folder)
    shutil.rmtree("results", ignore_errors=True)
    for name in ("fault", "reached"):
        Path(name).unlink(missing_ok=True)
    return shared


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
@pytest.mark.slow
def test_a_stopped_run_leaves_no_worker_and_no_partial_trial(experiment, name, status):
    process, _ = experiment.start("stuck", "--jobs", "2")
    children = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if name == "SIGINT" else os.kill)(process.pid, getattr(signal, name))  # Ctrl-C reaches the whole group
    errors = process.communicate(timeout=30)[1]  # far less than the hanging trial would take
    wait_for(lambda: all(map(is_gone, children)), 30)
    assert process.returncode == status
    if name == "SIGINT":
        assert "To resume: sb3-ablation run --grid tiny.yaml" in errors and "Traceback" not in errors
    assert not load_results("results").variants[0].failed
    experiment.assert_a_rerun_recovers()


@pytest.mark.parametrize("delay", [0, 0.03, 0.15])
def test_ctrl_c_while_the_workers_start(experiment, delay):
    process = psutil.Popen(
        [*COMMAND, *experiment.run, "--jobs", "2"], stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    wait_for(lambda: any("popen_loky" in " ".join(child.cmdline()) for child in process.children()))
    time.sleep(delay)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 130


@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "the pole snapped"), ("crash", "SIGSEGV"), ("hang", "SIGKILL")]
)
@pytest.mark.slow
def test_a_failure_costs_only_its_own_trial(experiment, fault, message):
    if fault == "hang":
        process, worker = experiment.start(fault, "--jobs", "2")
        worker.kill()
        process.communicate(timeout=120)
    else:
        Path("fault").write_text(fault)
        process = cli(*experiment.run)
    [variant] = load_results("results").variants
    assert process.returncode == 1 and [trial.seed for trial in variant.trials] == [0, 1, 3, 4, 5]
    assert message in variant.failed[2]
    if fault == "raise":
        page = write_report("results", "report").read_text("utf-8")
        assert "RuntimeError: &lt;b&gt;the pole snapped" in page and "Failed: DQN on CartPole-v1, seeds 2" in page
    experiment.assert_a_rerun_recovers()


@pytest.mark.slow
def test_a_full_disk(experiment):
    def limit_file_size():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))  # grid.json fits, and a trial does not

    ran = cli(*experiment.run, preexec_fn=limit_file_size)
    assert ran.returncode == 1 and "To resume" in ran.stderr and "Traceback" not in ran.stderr
    left = sorted(path.name for path in Path("results").rglob("*") if path.is_file())
    assert left == ["faulty.py", "grid.json", "grid.yaml"]
    experiment.assert_a_rerun_recovers()


def test_damaged_results_are_named_and_replaced(experiment):
    shutil.copytree("undisturbed", "results/tiny")
    cut, flipped, weights, swapped, intact, _ = sorted(Path("results/tiny/trials").iterdir())
    cut.write_bytes(cut.read_bytes()[:900])
    for path, marker in ((flipped, b"validations.npy"), (weights, b"best/q_net.0.weight.npy")):
        data = bytearray(path.read_bytes())
        data[data.index(marker) + 230] ^= 1
        path.write_bytes(data)
    shutil.copy(intact, swapped)
    assert len(load_results("results").variants[0].failed) == 4
    Path("results/tiny/grid.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        load_results("results")
    experiment.assert_a_rerun_recovers()
    assert weights.read_bytes() == Path("undisturbed/trials", weights.name).read_bytes()


@pytest.mark.slow
def test_two_runs_on_one_folder(experiment):
    runs = [subprocess.Popen([*COMMAND, *experiment.run, "--jobs", "1"]) for _ in range(2)]
    assert [run.wait(200) for run in runs] == [0, 0]
    assert exported("results") == experiment.expected


def test_a_newer_format_is_refused_and_left_alone(experiment):
    manifest = Path(shutil.copytree("undisturbed", "results/tiny"), "grid.json")
    manifest.write_text(newer := json.dumps({"format_version": 99}))
    for words in (experiment.run, ["report"], ["export", "results"]):
        ran = cli(*words)
        assert ran.returncode == 2 and "format 99" in ran.stderr and "Upgrade" in ran.stderr
    assert manifest.read_text() == newer


@contextmanager
def dask_cluster(folder, workers, **variables):
    """It starts in another folder. Gives a client, the scheduler and the workers."""
    distributed = pytest.importorskip("distributed")
    where = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    where += ["--scheduler-file", str(folder / "scheduler.json")]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * workers]
    options = {"cwd": folder, "env": os.environ | variables, "stderr": subprocess.DEVNULL}
    servers = [subprocess.Popen([sys.executable, "-m", "dask", *words, *where], **options) for words in commands]
    try:
        with distributed.Client(scheduler_file=where[-1], timeout=120) as client:
            client.wait_for_workers(workers, timeout=120)
            yield client, *servers
    finally:
        for server in servers:
            server.kill()
            server.wait()


@pytest.mark.slow
def test_dask_with_a_killed_worker_and_then_a_killed_scheduler(experiment, tmp_path):
    with dask_cluster(tmp_path, 2) as (client, scheduler, *workers):
        process, worker = experiment.start("hang", "--scheduler", client.scheduler.address)
        Path("fault").unlink()
        assert worker.pid in [each.pid for each in workers]
        worker.kill()
        errors = process.communicate(timeout=200)[1]
        assert process.returncode == 0, errors
        assert exported("results") == experiment.expected

        Path("reached").unlink()
        process, _ = experiment.start("hang", "--scheduler", client.scheduler.address, "--out", tmp_path / "lost")
        client.close()
        scheduler.kill()
        errors = process.communicate(timeout=100)[1]
        assert process.returncode == 1 and "scheduler was lost" in errors and "Traceback" not in errors


@pytest.mark.slow
def test_dask_workers_get_the_same_files_or_the_run_is_refused(here, tmp_path):
    # Each seed reads a file of its own, which no check can foresee.
    reset = "Task.reset = lambda env, seed=None, old=Task.reset, **_: (vars(env).setdefault('seed', seed), old(env))[1]"
    pay = "__import__('parts.pay').pay.FACTOR * float(Path(f'levels/{self.seed if self.seed < 3 else 0}').read_text())"
    write_task("mine.py", pay)
    write("mine.py", Path("mine.py").read_text() + reset)
    for seed in range(3):
        write(f"levels/{seed}", str(seed + 1))
    grid = grid_file(env="mine:Task-v0", steps=2)

    def hide_the_senders_folder(folder=str(here)):
        is_dir = Path.is_dir
        Path.is_dir = lambda path: str(path) != folder and is_dir(path)

    with dask_cluster(tmp_path, 1) as (client, *_):
        client.run(hide_the_senders_folder)
        for factor in (1, 10):  # the worker has the old module loaded, and must not go on using it
            write("parts/pay.py", f"FACTOR = {factor}")
            assert run_grid(grid, "results", client=client).trained == 3
            assert [trial.training["return"][0] / factor for trial in load_results("results").variants[0].trials] == [
                1,
                2,
                3,
            ]
        assert run_grid(grid, "results").trained == 0
        tuned = grid_file("tuned", seeds=1, tune={"over": {"gamma": [0.5, 0.9]}, "seeds": 1})
        assert run_grid(tuned, client=client).trained == 4 and not load_results("results/tuned").left_out()
        write("parts/pay.py", "import os\nFACTOR = len(open('a' if 'DASK_TEST' in os.environ else 'b', 'r').read())")
        write("b", "b")
        client.run(lambda: os.environ.update(DASK_TEST="1"))
        write("a", "read only by the worker")
        with pytest.raises(InputError, match="a worker does not have"):
            run_grid(grid, "results", client=client)


def test_a_dask_cluster_without_the_package_is_refused(here, tmp_path):
    write(tmp_path / "site/sitecustomize.py", "import sys\nsys.modules['sb3_ablation'] = None")
    with dask_cluster(tmp_path, 1, PYTHONPATH=str(tmp_path / "site")) as (client, *_):
        ran = cli("run", "--grid", "quick", "--scheduler", client.scheduler.address)
    assert ran.returncode == 2 and "install sb3-ablation on every worker" in ran.stderr and not Path("results").exists()


def small_install(folder):
    """The cache code with one small kernel in place of the real ones, which take too long to compile many times."""
    source = folder / "sb3_ablation" / "agent" / "compiled"
    source.mkdir(parents=True)
    for module in (cache, jit):
        shutil.copy(module.__file__, source)
    (folder / "sb3_ablation" / "__init__.py").touch()
    (source / "part.py").write_text("import numba\n@numba.njit\ndef part(): return 1\n")
    (source / "entries.py").write_text(
        "from .part import part\ndef entry(): return part()\nSIGNATURES = {entry: ((), True)}\nPASS_SIGNATURES = {}\n"
    )

    def call(cache_folder):
        script = "from sb3_ablation.agent.compiled.cache import load_kernels; print(load_kernels().entry())"
        environment = {**os.environ, "SB3_ABLATION_CACHE": str(cache_folder)}
        ran = subprocess.run(
            [sys.executable, "-B", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
        )
        return ran.stdout.strip(), ran.stderr.partition(" ")[0]

    return source, call


def test_the_compile_cache_survives_edits_damage_and_a_read_only_install(tmp_path):
    source, call = small_install(tmp_path / "site")
    installed = sorted((tmp_path / "site").rglob("*"))
    assert call(tmp_path / "cache") == ("1", "Compiling")
    assert call(tmp_path / "cache") == ("1", "")
    for path in (tmp_path / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    assert call(tmp_path / "cache") == ("1", "Compiling")
    (source / "part.py").write_text((source / "part.py").read_text().replace("1", "2"))
    assert call(tmp_path / "cache") == ("2", "Compiling")
    assert call(source / "part.py" / "unwritable") == ("2", "Compiling")
    assert sorted((tmp_path / "site").rglob("*")) == installed  # nothing was written to the install


def test_compiled_code_takes_nothing_from_outside_the_files_that_key_its_cache():
    for path in (Path(sb3_ablation.__file__).parent / "agent" / "compiled").glob("*.py"):
        imports = [
            line for line in path.read_text().splitlines() if line.startswith(("from sb3_ablation", "from custom"))
        ]
        assert all(line.startswith("from sb3_ablation.agent.compiled") for line in imports), path
