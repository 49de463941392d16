package(default_visibility = ["//visibility:public"])

exports_files(["__main__.py"])

exports_files(["py.typed"])

filegroup(
    name = "tfx_passes",
    srcs = glob(["**/*.py"]),
)
