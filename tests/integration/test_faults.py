"""Nothing is lost, no fault becomes a verdict, and other people's code stays contained."""

import contextlib
import json
import os
import random
import signal
import socket
import threading

import pytest
from support import servers
from support.project import KERNEL, ONE_LIBRARY, PLAIN, Project, knowngood, outcome
from support.waiting import processes_running, wait_until

from knowngood.files import cache_root, digest_of


@pytest.fixture
def nap():
    """A command that no other process is running."""
    return f"sleep 600.{random.randrange(10**9)}"


def with_a_slow_cell(project, nap):
    script = f"test $N = quick || {nap}; {ONE_LIBRARY['run']}"
    return project.one_kernel(matrix={**PLAIN, "vars": {"N": ["quick", "slow"]}}, build={**ONE_LIBRARY, "run": script})


def start_and_reach_the_nap(project, nap, *arguments, **options):
    run = project.start("run", "--jobs", "1", *arguments, **options)
    wait_until(lambda: list(filter(is_sleep, processes_running(nap))))
    return run


def stored(project):
    return {
        cell["id"]: cell["verdict"]
        for cell in json.loads((project.folder / "reports/results.json").read_text())["cells"]
    }


@pytest.mark.parametrize(
    ("engine", "stop"),
    [("docker", signal.SIGINT), ("docker", signal.SIGHUP), ("sandbox", signal.SIGINT), ("host", signal.SIGTERM)],
    indirect=["engine"],
)
def test_an_interrupt_ends_the_cells_and_keeps_finished_results(engine, project, nap, stop):
    run = start_and_reach_the_nap(with_a_slow_cell(project, nap), nap, "--engine", engine)
    run.send_signal(stop)
    errors = run.communicate(timeout=120)[1]

    assert run.returncode == 130
    assert "Traceback" not in errors
    wait_until(lambda: not processes_running(nap), 10)
    assert stored(project) == {"cuda12.6-gcc12-N_quick": "loads"}


@pytest.mark.parametrize("moment", ["create", "start"])
def test_one_sigterm_ends_a_container_that_is_just_coming_up(docker_client, project, nap, moment):
    events = docker_client.events(decode=True, filters={"type": "container", "event": moment})
    run = project.one_kernel(build={**ONE_LIBRARY, "run": nap}).start("run", "--engine", "docker")
    with contextlib.closing(events):
        next(event for event in events if is_of_project(docker_client, event["id"], project))
    # The kernel may hand a signal to any thread.
    os.kill(max(map(int, os.listdir(f"/proc/{run.pid}/task"))), signal.SIGTERM)
    run.communicate(timeout=120)

    assert run.returncode == 130
    wait_until(lambda: not processes_running(nap), 10)


def is_of_project(client, container, project):
    with contextlib.suppress(OSError):  # another test's may be gone already
        return digest_of(project.folder, ".", None, None)[:16] in str(client.containers.get(container).attrs["Mounts"])


def test_after_sigkill_the_next_run_clears_up_and_resumes(engine, project, nap):
    run = start_and_reach_the_nap(with_a_slow_cell(project, nap), nap, "--engine", engine)
    run.kill()
    run.communicate()
    project.edit("matrix.yaml", "    - slow\n", "    - slow\n    - other\n").edit(
        "matrix.yaml", "  run:", "  timeout: 1\n  run:"
    )
    cells = project.run_by("N", "--engine", engine, status=3)

    assert (cells["quick"]["reused"], cells["slow"]["reused"]) == (True, False)
    wait_until(lambda: not processes_running(nap), 10)


def test_an_engine_that_goes_away_mid_build_gives_an_error(docker_client, project, nap, tmp_path):
    relay, connections = socket.create_server(("127.0.0.1", 0)), []

    def carry(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                pair = [relay.accept()[0], socket.socket(socket.AF_UNIX)]
                pair[1].connect(docker_client.api._custom_adapter.socket_path)
                connections.extend(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    env = {"DOCKER_HOST": f"tcp://127.0.0.1:{relay.getsockname()[1]}"}
    run = start_and_reach_the_nap(with_a_slow_cell(project, nap), nap, "--engine", "docker", "--json", env=env)
    for end in (relay, *connections):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    quick, slow = json.loads(run.communicate(timeout=120)[0])["cells"]

    assert (run.returncode, outcome(quick), outcome(slow)) == (3, ("loads",), ("error", "unavailable"))
    assert "container engine" in slow["findings"][0]["message"]
    project.run("--only", "N=quick", "--no-cache", "--engine", "docker")
    wait_until(lambda: not processes_running(nap), 10)


def test_a_disk_that_fills_during_the_build_is_an_error(project):
    project.one_kernel(build={**ONE_LIBRARY, "run": "cp k.cu /dev/full"})
    assert outcome(project.run_one(status=3)) == ("error", "unavailable")


@pytest.fixture
def own_cutlass(project, server, layers, tmp_path):
    """A project whose only download is a small CUTLASS wheel from our server, into a cache of its own."""
    name, content = servers.wheel(
        "nvidia_cutlass", "9.0.0.0", {"cutlass_library/source/include/cutlass/cutlass.h": "/" * 200_000}
    )
    server.serve_project("/simple", "nvidia-cutlass", {name: content})
    project.lock.unlink()
    project.one_kernel(matrix={"cuda": "system", "compiler": "system", "cutlass": "9.0.0"})
    project.write({"k.cu": f"#include <cutlass/cutlass.h>\n{KERNEL}"})
    env = {
        "CUDA_HOME": str(layers["cuda"]),
        "PATH": f"{layers['compiler']}/tools:{os.environ['PATH']}",
        "KNOWNGOOD_CACHE": str(tmp_path / "cache"),
        "UV_DEFAULT_INDEX": f"{server.url}/simple",
        "CONDA_CHANNEL_ALIAS": server.url,
    }
    return f"/files/{name}", content, env


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda content: (200, {"Content-Length": len(content)}, content[:1000]), "cut short"),
        (lambda content: (200, {}, content[::-1]), "sha256"),
        (lambda content: (429, {"Retry-After": "0"}, b""), "429"),
        (lambda content: (403, {}, b""), "403"),
    ],
    ids=["cut", "corrupt", "rate-limited", "refused"],
)
@pytest.mark.reaches_dependencies
def test_a_bad_download_is_an_error_after_bounded_retries(project, server, own_cutlass, fault, message):
    path, content, env = own_cutlass
    server.routes[path] = fault(content)
    cell = project.run_one(env=env, status=3)
    attempts = sum(requested == path for requested, _ in server.requests)

    assert outcome(cell) == ("error", "unavailable")
    assert message in cell["findings"][0]["message"]
    assert attempts == {"403": 1, "429": 4}.get(message, 3)
    assert json.loads(project.command("cache", "--json", env=env).stdout)["layers"] == []

    replies = iter([fault(content)] * (message != "403") + [(200, {}, content)])
    server.routes[path] = lambda: next(replies)
    assert outcome(project.run_one(env=env)) == ("loads",)


def test_space_is_checked_before_a_download(project, server, own_cutlass):
    path, _, env = own_cutlass
    project.command("plan", env=env)
    project.lock.write_text(project.lock.read_text().replace(".whl,", ".whl, size: 900000000000000,"))
    assert "MB free" in project.run_one(env=env, status=3)["findings"][0]["message"]
    assert path not in [requested for requested, _ in server.requests]


def test_a_layer_that_was_killed_half_made_is_not_trusted(project, server, own_cutlass):
    path, content, env = own_cutlass
    asked, released = threading.Event(), threading.Event()
    server.routes[path] = lambda: (asked.set(), released.wait(60), (200, {}, content))[-1]
    run = project.start("run", env=env)
    assert asked.wait(120)
    run.kill()
    run.communicate()
    released.set()
    assert json.loads(project.command("cache", "--json", env=env).stdout)["layers"] == []
    assert outcome(project.run_one(env=env)) == ("loads",)


def test_pruning_spares_a_layer_in_use_and_a_limit_removes_it_afterwards(project, own_cutlass, nap):
    env = own_cutlass[2]
    run = project.edit("matrix.yaml", "run: nvcc", f"run: {nap} || true; nvcc").start(
        "run", "--cache-limit", "0MB", env=env
    )
    wait_until(lambda: list(filter(is_sleep, processes_running(nap))))
    pruned = json.loads(project.command("cache", "prune", "--all", "--json", env=env).stdout)
    os.kill(next(filter(is_sleep, processes_running(nap))), signal.SIGTERM)
    run.communicate()

    assert (pruned["removed"], len(pruned["in_use"]), run.returncode) == ([], 1, 0)
    assert json.loads(project.command("cache", "--json", env=env).stdout)["layers"] == []


def is_sleep(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as stream:
        return stream.read().startswith("sleep")


def test_two_runs_share_one_output_folder_and_older_results_are_marked(project):
    project.one_kernel(matrix={**PLAIN, "vars": {"N": ["1", "2", "3"]}})
    runs = [project.start("run", "--only", f"N={number}") for number in "12"]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    assert list(stored(project).values()) == ["loads", "loads"]

    results = json.loads(project.edit("k.cu", "7", "8").command("run", "--only", "N=1", "--json").stdout)
    assert [cell["stale"] for cell in results["cells"]] == [False, True]
    assert [cell["axes"]["N"] for cell in results["never_tested"]] == ["3"]
    assert "stale" in project.command("report").stdout


@pytest.mark.parametrize("name", ["matrix.lock", "reports/results.json", "reports/history.jsonl"])
@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "upgrade knowngood"), ('{"format": 1, "ce', "error: ")]
)
def test_a_newer_or_damaged_file_is_refused_and_left_untouched(project, name, text, message):
    errors = project.one_kernel().write({name: text}).command("run", status=2).stderr
    assert message in errors
    assert os.path.basename(name) in errors
    assert (project.folder / name).read_text() == text


def test_a_build_cant_alter_another_projects_objects(docker_client, tmp_path):
    script = "nvcc -arch=sm_80 -Xcompiler -fPIC -c k.cu; nvcc -shared k.o -o libk.so"
    vandal, victim = (Project(tmp_path / name).one_kernel(build={**ONE_LIBRARY, "run": script}) for name in "ab")
    victim.run_one("--engine", "docker")
    vandal.one_kernel(
        build={**ONE_LIBRARY, "run": f"{script}; for f in /opt/knowngood/objects/*; do echo > $f; done"}
    ).run_one("--engine", "docker")
    cell = victim.write({"README": ""}).run_one("--engine", "docker")
    assert (cell["verdict"], cell["stages"]["build"]["reason"]) == (
        "loads",
        "1 compilations, 1 shared with other cells",
    )


def test_links_lead_nowhere_outside(project, tmp_path):
    (tmp_path / "secret.so").write_text("secret")
    (project.folder / "leak").symlink_to(tmp_path / "secret.so")
    script = f"test ! -e leak; {ONE_LIBRARY['run']}; ln -s {tmp_path}/secret.so libleak.so"
    done = project.one_kernel(build={"run": script, "artifacts": "*.so"}).command("run", "--engine", "host", "--json")
    assert "lead outside the source" in done.stderr
    assert [path.name for path in project.stored(json.loads(done.stdout)["cells"][0], "artifacts").iterdir()] == [
        "libk.so"
    ]


@pytest.mark.reaches_dependencies
def test_an_sdist_cant_write_outside_its_folder(project, server, tmp_path):
    server.serve_project("/simple", "demo", {"demo-1.0.tar.gz": servers.tar_of({"demo/../../../escaped": b""}, "w:gz")})
    project.configure(source={"pypi": "demo"}, matrix=PLAIN, build=ONE_LIBRARY)
    assert (
        "outside its folder"
        in project.command("plan", env={"UV_DEFAULT_INDEX": f"{server.url}/simple"}, status=2).stderr
    )
    assert not (cache_root() / "sources/escaped").exists()


def test_a_git_addresses_credentials_reach_no_message(project, server, git):
    project.configure(source={"git": f"http://user:hunter2@{server.address}/a.git"}, matrix=PLAIN, build=ONE_LIBRARY)
    errors = project.command("plan", status=3).stderr
    assert server.address in errors
    assert "hunter2" not in errors + project.lock.read_text()


def test_no_secret_of_the_build_reaches_a_result_a_page_or_a_log(project):
    env = {"SERVICE_TOKEN": "madeup-1111", "DEPS": "https://me:madeup-2222@example.invalid/deps"}
    script = 'echo "error: $SERVICE_TOKEN is refused by $DEPS and https://me:madeup-$((3333))@example.invalid"; exit 1'
    done = project.one_kernel(build={**ONE_LIBRARY, "run": script, "env": env}).command("run", "--history", status=1)
    written = [path.read_text() for path in (project.folder / "reports").rglob("*") if path.is_file()]

    assert "is refused by" in done.stdout
    assert not any("madeup-" in text for text in (done.stdout, done.stderr, *written))


@pytest.mark.reaches_dependencies
def test_doctor_names_each_fault_with_its_fix(project, server):
    env = {"DOCKER_HOST": f"unix://{project.folder}/none.sock", "UV_DEFAULT_INDEX": server.url}
    env["KNOWNGOOD_CACHE_LIMIT"] = "plenty"
    checks = {
        check["name"]: check
        for check in json.loads(knowngood("doctor", "--json", cwd=project.folder, env=env, status=1).stdout)["checks"]
    }
    assert [checks[name]["ok"] for name in ("engine", "package index", "conda-forge")] == [False, False, True]
    assert all(check["fix"] for check in checks.values() if not check["ok"])
    assert (checks["disk"]["ok"], "'plenty' is not a size" in checks["disk"]["detail"]) == (False, True)
