"""Real releases of TensorFlow, each in an environment that is kept for the next run."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

_HOME = Path(tempfile.gettempdir(), "tfx-passes-releases")


def _interpreter(release):
    """Releases before 2.12 have no wheels for Python 3.11."""
    version = "3.10" if release < 12 else "3.11"
    under_pyenv = sorted(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    return next(iter(under_pyenv), None) or shutil.which(f"python{version}")


def run_in(release, code, *arguments):
    """What ``code`` prints under TensorFlow 2.``release``."""
    folder = _HOME / f"2.{release}"
    python = folder / "bin" / "python"
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    if not (folder / "installed").exists():
        subprocess.run([_interpreter(release), "-m", "venv", "--clear", folder], check=True)
        packages = [f"tensorflow-cpu==2.{release}.*"]
        packages += ["numpy<1.24"] * (release < 13) + ["protobuf<3.20"] * (release == 8)
        pip = [python, "-m", "pip", "install", "-q", "--no-compile"]
        subprocess.run([*pip, *packages], env=environment, check=True)
        (folder / "installed").touch()
    command = [python, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout
