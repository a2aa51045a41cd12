"""What `make wheel` left in dist/, and the checkout's last commit, as a new user installs them."""

import functools
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
(WHEEL,), (SDIST,) = ROOT.glob("dist/*.whl"), ROOT.glob("dist/*.tar.gz")
SOURCES = {"wheel": WHEEL, "sdist": SDIST, "git": f"git+{ROOT.as_uri()}"}

THREADS_AND_LIBRARIES = """
import os, numpy

def threads():
    return len(os.listdir("/proc/self/task"))

import {}, {}
torch.set_num_threads(2)  # fastrnn starts no more than there are cores.
x, layer = numpy.ones((20, 300, 128)), fastrnn.LSTM.random(128, 128)
fastrnn.forward(x, layer)
after_fastrnn = threads()
torch.ones(1000, 1000).exp()
started_by_torch = threads() - after_fastrnn
torch.set_num_threads(3)
print(fastrnn.get_num_threads(), started_by_torch)
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}})
"""


def run(*command, folder, environment):
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


class Installation:
    def __init__(self, folder, source):
        self.folder = folder
        venv.create(folder, symlinks=True)
        unwanted = "CUDAARCHS", "CUDACXX", "PYTHONPATH"
        environment = {name: value for name, value in os.environ.items() if name not in unwanted}
        pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
        run(*pip, "install", "--no-cache-dir", source, folder=folder, environment=environment)
        (self.site,) = folder.glob("lib/*/site-packages")

    def run(self, *command):
        """With nothing else on the path, and so with no compiler."""
        return run(*command, folder=self.folder, environment={"PATH": str(self.folder / "bin")})


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return functools.cache(lambda name: Installation(tmp_path_factory.mktemp(name), SOURCES[name]))


@pytest.mark.parametrize("source", SOURCES)
def test_the_commands_run(install, source):
    installed = install(source)
    assert "instruction set: " in installed.run("fastrnn", "info")
    demo = installed.run("python", "-m", "fastrnn", "demo", "--seconds", "1")
    assert re.search(r"held-out bits per character: \d", demo)
    bench = installed.run("fastrnn", "bench", "toy", "--rounds", "1")
    assert re.search(r"toy.*\d", bench)


def test_the_check_passes_with_numpy_alone(install):
    printed = install("wheel").run("fastrnn", "check")
    assert re.search(r"cpu: (\d+) of \1 cases passed", printed)
    assert re.search(r"cuda\S* NOT CHECKED", printed)


def test_the_wheel_is_portable(install):
    assert "manylinux" in WHEEL.name
    script = "import fastrnn; print(open('/proc/self/maps').read())"
    (libgomp,) = set(re.findall(r"\S+libgomp\S+", install("wheel").run("python", "-c", script)))
    assert Path(libgomp).is_relative_to(install("wheel").site)


def test_the_wheel_has_cuda_code_if_it_was_asked_for(install):
    has_cuda = any("_native_cuda.cpython" in name for name in zipfile.ZipFile(WHEEL).namelist())
    assert has_cuda == bool(os.environ.get("CUDAARCHS"))
    if has_cuda:
        install("wheel").run("python", "-c", "import fastrnn._native_cuda")


@pytest.mark.parametrize("order", [("fastrnn", "torch"), ("torch", "fastrnn")], ids="-".join)
def test_the_wheel_shares_pytorchs_threads(install, order):
    site = install("wheel").site
    script = THREADS_AND_LIBRARIES.format(*order)
    printed = run(sys.executable, "-c", script, folder=site, environment={})
    limit, started_by_torch, libgomp = printed.split()
    assert (limit, started_by_torch) == ("3", "0")
    assert f"/site-packages/{order[0]}/" in libgomp
