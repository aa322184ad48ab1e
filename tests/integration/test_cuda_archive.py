"""CUDA 11 from a stand-in for NVIDIA's redistributable archive, and for its Debian packages."""

import pytest
import yaml
from support import debian_cuda, servers
from support.project import outcome

CUDA_11 = {"cuda": "11.8", "compiler": "gcc-11"}
DEBIAN_LIST = "/repos/ubuntu2004/x86_64/Packages.gz"
TINY_PARTS = {name: servers.tar_of({f"{name}/LICENSE": b"1"}, "w:xz") for name in ("cuda_nvcc", "cuda_cudart")}


@pytest.fixture
def archive(server):
    server.serve_cuda_release("11.8.0", TINY_PARTS)
    return {"KNOWNGOOD_CUDA_ARCHIVE": f"{server.url}/redist/"}


def toolkit_of(project):
    lock = yaml.safe_load(project.lock.read_text())
    (name,) = (name for question, name in lock["profiles"]["(default)"].items() if question.startswith("layer cuda "))
    return name, lock["layers"][name]


def test_a_torch_extension_loads_with_the_real_nvcc_11_8(project, server, archive, cuda_11):
    server.serve_cuda_release("11.8.0", debian_cuda.archive_parts(cuda_11))
    matrix = {"cuda": "11.8", "torch": "1.13.1", "python": "3.10", "vars": {"HABIT": "plain"}}
    project.copy("module", "habits").configure(matrix=matrix).plan(env=archive)
    assert [path for path, _ in server.requests] == ["/redist/redistrib_11.8.0.json"]
    try:
        cell = project.run_one(env=archive)
    finally:
        project.command("cache", "prune", toolkit_of(project)[0], status=None)

    assert (outcome(cell), cell["versions"]["cuda"], cell["versions"]["torch"]) == (
        ("loads",),
        "11.8.89",
        "1.13.1+cu117",
    )
    assert not any("libnpp" in path for path, _ in server.requests)
    assert server.address not in project.lock.read_text()


def test_a_release_that_the_archive_lacks_comes_from_debian_packages(project, server, archive, cuda_11):
    server.routes.clear()
    older = {("cuda-nvcc-11-8", "11.8.58-1"): b"older", ("cuda-nvcc-11-4", "11.4.152-1"): b"another release"}
    server.serve_cuda_debs(debian_cuda.debian_packages(cuda_11, "11.8") | older)
    project.one_kernel(matrix=CUDA_11).edit(
        "k.cu", "extern", "#include <cub/version.cuh>\n#include <cublas_v2.h>\nextern"
    )
    try:
        cell = project.run_one(env=archive)
    finally:
        project.command("cache", "prune", toolkit_of(project)[0], status=None)
    assert (outcome(cell), cell["versions"]["cuda"]) == (("loads",), "11.8.89")
    assert not any("libnpp" in path for path, _ in server.requests)
    assert server.address not in project.lock.read_text()


@pytest.mark.parametrize("cuda", ["11.3", "11.4"])
def test_debian_packages_are_locked_by_their_hashes(project, server, archive, cuda):
    names = [f"{name}-{cuda.replace('.', '-')}" for name in ("cuda-cudart", "cuda-cudart-dev", "cuda-nvcc")]
    server.serve_cuda_debs({(name, f"{cuda}.109-1"): b"as locked" for name in names})
    project.one_kernel(matrix={"cuda": cuda, "compiler": "gcc-10"}).plan(env=archive)
    assert {package["name"] for package in toolkit_of(project)[1]["packages"]} == set(names)

    server.serve_cuda_debs({(name, f"{cuda}.109-1"): b"changed" for name in names})
    assert "sha256" in project.run_one(env=archive, status=3)["findings"][0]["message"]


def test_a_file_that_differs_from_the_locked_one_is_refused(project, server, archive):
    project.one_kernel(matrix=CUDA_11).plan(env=archive)
    server.serve_cuda_release("11.8.0", dict.fromkeys(TINY_PARTS, servers.tar_of({"a/bin/nvcc": b"2"}, "w:xz")))
    cell = project.run_one(env=archive, status=3)
    assert outcome(cell) == ("error", "unavailable")
    assert "sha256" in cell["findings"][0]["message"]


@pytest.mark.usefixtures("docker_client")
def test_the_users_images_and_lock_win(project, server, archive):
    server.serve_image("cuda", debian_cuda.TAG, servers.tar_of({"a": b"1"}))
    images = f"{server.address}/cuda"

    def origin(*arguments, env=archive, **config):
        project.one_kernel(matrix=CUDA_11, **config).plan(*arguments, env=env)
        return toolkit_of(project)[1]["origin"]

    assert origin() == "archive"
    assert origin(env=archive | {"KNOWNGOOD_CUDA_IMAGES": images}) == "archive"  # as locked
    assert origin("--update", env=archive | {"KNOWNGOOD_CUDA_IMAGES": images}) == "image"
    assert origin(cuda_images=images) == "image"
    assert origin(toolkits={"11.8": {"image": f"{images}:{debian_cuda.TAG}"}}) == "image"


def test_a_release_that_no_source_has_says_how_to_supply_it(project, server, archive):
    cells = project.one_kernel(matrix={"cuda": ["11.3", "12.6"]}).plan(env=archive)
    assert [cell["verdict"] for cell in cells] == ["error", None]
    assert "`cuda_archive` lacks it" in cells[0]["findings"][0]["message"]
    assert "toolkits:" in cells[0]["findings"][0]["fix"]
    assert [path for path, _ in server.requests] == ["/redist/redistrib_11.3.1.json", DEBIAN_LIST]


def test_none_switches_it_off(project, server, archive):
    (cell,) = project.one_kernel(matrix=CUDA_11, cuda_archive="none").plan(env=archive)
    assert ("`cuda_archive` is none" in cell["findings"][0]["message"], server.requests) == (True, [])
