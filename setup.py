import re
from pathlib import Path

from setuptools import find_packages, setup

PACKAGES = ("tfx_passes", "controlflow", "gradients")
TFLITE = ["ai-edge-litert>=2.4", "flatbuffers"]
ONNX = ["onnx>=1.14", "tf2onnx>=1.17", "onnxruntime>=1.20"]
# New releases of the linters bring new findings, so they are taken on deliberately.
TOOLS = ["pytest>=8", "pytest-xdist", "ruff~=0.17.8", "mypy~=2.5.0", "setuptools", "wheel"]

source = Path(__file__).with_name("tfx_passes").joinpath("__init__.py").read_text(encoding="utf-8")

setup(
    name="tfx-passes",
    version=re.search(r'__version__ = "(.+)"', source)[1],
    description="Rewrite TensorFlow graphs and SavedModels with small, readable passes",
    python_requires=">=3.10",
    packages=find_packages(include=[*PACKAGES, *(f"{name}.*" for name in PACKAGES)]),
    package_data={name: ["py.typed"] for name in PACKAGES},
    include_package_data=False,
    # tfx_passes/_tf_private.py relies on internals, so TensorFlow is held to the tested releases.
    install_requires=["tensorflow>=2.18,<2.23", "numpy", "absl-py"],
    extras_require={"tflite": TFLITE, "onnx": ONNX, "dev": [*TFLITE, *ONNX, *TOOLS]},
    entry_points={"console_scripts": ["tfx-passes = tfx_passes.cli.main:main"]},
)
