load("@rules_python//python:defs.bzl", "py_library", "py_test")

py_library(
    name = "helpers",
    testonly = True,
    srcs = glob(["**/*.py"]),
    data = ["//:project_files"],
    deps = [
        "//:library",
        "//benchmarks",
        "//examples",
    ],
)

[
    py_test(
        name = file.removesuffix(".py"),
        srcs = [
            "bazel_main.py",
            file,
        ],
        args = ["tests/" + file],
        main = "bazel_main.py",
        deps = [":helpers"],
    )
    for file in glob(["**/test_*.py"])
]
