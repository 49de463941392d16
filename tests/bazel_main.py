"""The entry point of every ``py_test``: pytest, on the file that Bazel names."""

import os
import sys

if __name__ == "__main__":
    # Afresh, since with this folder on the path, tests/controlflow would hide the real package.
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *sys.argv[1:]]
    os.execv(sys.executable, command)
