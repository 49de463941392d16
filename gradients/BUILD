package(default_visibility = ["//visibility:public"])

exports_files(["py.typed"])

filegroup(
    name = "gradients",
    srcs = glob(["**/*.py"]),
)
