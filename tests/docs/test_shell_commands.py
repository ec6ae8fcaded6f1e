"""Every shell command of the manual runs, in its page's order, and succeeds."""

import contextlib
import os
import re
import shlex
import site
import socket
import subprocess
import sysconfig
import time
import tomllib
import venv
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, ROOT, blocks, read, run_python

# A command runs as written, except for these changes. Each is a pattern and its replacement.
CHANGES = [
    # The machine may have no GPU.
    (r"--device gpu\b", "--device numpy"),
    # Measuring takes minutes. The workloads run briefly, and the benchmarks are only collected.
    (r"^(tensorspan bench.*)", r"TENSORSPAN_DISABLE=opencl \1 --seconds 0.01"),
    (r" --large\b", ""),
    (r"^pytest benchmarks", f"pytest --collect-only {shlex.quote(str(ROOT))}/benchmarks"),
    # `.ci/run` makes these targets, one of which runs this test. Here they only have to exist.
    (r"^make ", f"make --dry-run -C {shlex.quote(str(ROOT))} "),
    # The machines of a cluster are processes that listen only on this one.
    (r"^dask scheduler", "dask scheduler --port 8786 --dashboard-address 127.0.0.1:0"),
    (r"^dask worker", "dask worker --host head --no-nanny --dashboard-address 127.0.0.1:0"),
    (r"\bhead\b", "127.0.0.1"),
]
# Installing tensorspan would download packages, so the test only checks that the extras exist.
# `.ci/run` installs it for real.
INSTALL = re.compile(r'pip install "\.\[(.*)\]"')
EXTRAS = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
# A server is left running until its block ends. It is ready once it has logged these words.
SERVERS = {"dask scheduler": "Scheduler at", "dask worker": "Registered to"}


@pytest.fixture
def environment(tmp_path_factory):
    """The variables of a virtual environment that sees this one's packages, but installs apart."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder)
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    inherited = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    Path(paths["purelib"], "inherited.pth").write_text("".join(inherited))
    for program in ("dask", "pip", "pytest", "tensorspan"):
        script = Path(paths["scripts"], program)
        script.write_text(f'#!/bin/sh\nexec python -m {program} "$@"\n')
        script.chmod(0o755)
    return os.environ | {
        "PATH": paths["scripts"] + os.pathsep + os.environ["PATH"],
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as "use no build isolation".
        "POCL_DEVICES": "pthread",
    }


def commands(block):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    for line in block.code.replace("\\\n", "").splitlines():
        command = re.sub(r"(^|\s+)#.*", "", line)
        for pattern, replacement in [*CHANGES, ("8786", str(free_port))]:
            command = re.sub(pattern, replacement, command)
        if command:
            yield command


@contextlib.contextmanager
def serving(command, ready, environment):
    log = Path(f"{command.split()[1]}.log")
    with log.open("w") as output:
        server = subprocess.Popen(shlex.split(command), env=environment, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while ready not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


def run_shell(block, environment):
    with contextlib.ExitStack() as servers:
        for command in commands(block):
            if install := INSTALL.fullmatch(command):
                assert set(install[1].split(",")) <= EXTRAS.keys()
            elif ready := SERVERS.get(" ".join(command.split()[:2])):
                servers.enter_context(serving(command, ready, environment))
            else:
                print(f"$ {command}")
                subprocess.run(["bash", "-ec", command], env=environment, check=True, timeout=600)


def configure_tls(block, environment):
    """Use the page's configuration of Dask, with a certificate that is its own authority."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *request.split()], check=True, capture_output=True)
    settings = block.code.replace("/etc/dask", str(Path.cwd())).replace("ca.pem", "cert.pem")
    Path("tls.yaml").write_text(settings)
    environment["DASK_CONFIG"] = str(Path("tls.yaml").resolve())


@pytest.mark.slow
@pytest.mark.parametrize("page", [x for x in PAGES if any(y.language == "sh" for y in blocks(x))])
def test_the_commands_succeed(page, readers_files, environment, require_drivers):
    require_drivers(page)
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.code, encoding="utf-8")
        elif block.language == "sh":
            run_shell(block, environment)
        elif block.language == "python":  # It may write files that later commands read.
            run_python(page, block, namespace)
        elif "require-encryption" in block.code:
            configure_tls(block, environment)


@pytest.mark.parametrize("page", PAGES)
def test_ci_makes_each_target_that_is_shown(page):
    shown = {x for block in blocks(page) for x in re.findall(r"(?m)^make [\w-]+", block.code)}
    assert shown <= set(read(".ci/run").splitlines())
