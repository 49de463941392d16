load("@rules_python//python:defs.bzl", "py_binary", "py_library")

package(default_visibility = ["//tests:__pkg__"])

py_library(
    name = "examples",
    srcs = glob(
        ["**/*.py"],
        allow_empty = True,
    ),
    deps = ["//:library"],
)

[
    py_binary(
        name = file.removesuffix(".py"),
        srcs = [file],
        deps = [":examples"],
    )
    for file in glob(
        ["*.py"],
        allow_empty = True,
        exclude = ["_*.py"],
    )
]
