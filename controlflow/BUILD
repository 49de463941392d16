package(default_visibility = ["//visibility:public"])

exports_files(["py.typed"])

filegroup(
    name = "controlflow",
    srcs = glob(["**/*.py"]),
)
