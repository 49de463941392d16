load("@rules_python//python:defs.bzl", "py_library")

package(default_visibility = ["//visibility:public"])

exports_files(["__main__.py"])

py_library(
    name = "tfx_passes",
    srcs = glob(["**/*.py"]),
    data = ["py.typed"],
)
