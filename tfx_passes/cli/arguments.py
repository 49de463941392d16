"""The commands and their flags: parsing and help."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from absl import flags

from tfx_passes.errors import UsageError, suggestion

PROGRAM = "tfx-passes"
_WIDTH = 88


@dataclass(frozen=True)
class Flag:
    define: Callable[..., Any]
    value: str  # How the help shows the value; empty for a switch.
    help: str


FLAGS = {
    "target": Flag(
        flags.DEFINE_string,
        "NAME",
        "What the model is meant for: tf, frozen, tflite, onnx or xla.",
    ),
    "passes": Flag(
        flags.DEFINE_multi_string,
        "'a,b{k=v k=v}'",
        f"Passes to run first, in this order. '{PROGRAM} passes' lists them.",
    ),
    "skip": Flag(flags.DEFINE_list, "a,b", "Leave these passes out of the target's pipeline."),
    "allow-ops": Flag(
        flags.DEFINE_list,
        "A,B",
        "Do not refuse these op types, though the target's stock consumer lacks them.",
    ),
    "capacity": Flag(
        flags.DEFINE_integer,
        "N",
        "A bound for lists and loop carries that grow, where the target needs one and none can "
        "be derived.",
    ),
    "outputs": Flag(
        flags.DEFINE_list,
        "a,b",
        "For a GraphDef file: the nodes or tensors to compute. Default: those that nothing reads.",
    ),
    "load-library": Flag(
        flags.DEFINE_multi_string, "FILE.so", "Load this library of custom ops. May be repeated."
    ),
    "check": Flag(
        flags.DEFINE_boolean,
        "",
        "Write nothing unless the result computes the same as IN, in TensorFlow and in the "
        "target's runtime.",
    ),
    "no-check": Flag(flags.DEFINE_boolean, "", "Write the file without running it or the model."),
    "trust": Flag(
        flags.DEFINE_boolean,
        "",
        "Run the Python code in a Keras file, and check a model that can write files.",
    ),
    "import": Flag(
        flags.DEFINE_multi_string,
        "MODULE",
        "Import this module or .py file, for a Keras file's own layers. May be repeated.",
    ),
    "tune": Flag(
        flags.DEFINE_boolean,
        "",
        "For target tf: time several pipelines on the --inputs, XLA among them, and keep the "
        "fastest that agrees.",
    ),
    "time": Flag(flags.DEFINE_boolean, "", "Also show how long each call takes in both models."),
    "inputs": Flag(
        flags.DEFINE_multi_string,
        "FILE.npz",
        "Run on these arrays, named after a signature's inputs. Repeat the flag for more calls.",
    ),
    "tolerance": Flag(
        flags.DEFINE_float,
        "X",
        "The relative error to allow when comparing. Default: 1e-4, more for 16-bit outputs.",
    ),
    "quantize": Flag(
        flags.DEFINE_string,
        "weights|dynamic|int8",
        "Store the weights as int8. With dynamic, also multiply matrices in int8. With int8, "
        "compute in int8, calibrated on the --inputs.",
    ),
    "max-error": Flag(
        flags.DEFINE_float,
        "X",
        "Keep the worst layers in floats until each output's relative error is at most this. "
        "Default: 0.1.",
    ),
    "percentile": Flag(
        flags.DEFINE_float,
        "P",
        "Calibrate to this percentile, such as 99.99, and not to the extremes.",
    ),
    "int8-io": Flag(flags.DEFINE_boolean, "", "Make the float inputs and outputs int8 too."),
    "graph-def": Flag(
        flags.DEFINE_string, "FILE.pb", "Also write the result as a single frozen GraphDef."
    ),
    "report": Flag(flags.DEFINE_string, "FILE.json", "Also write the full report as JSON."),
    "html": Flag(flags.DEFINE_string, "FILE.html", "Write it all as one self-contained page."),
    "layers": Flag(
        flags.DEFINE_boolean, "", "Also compare the tensors inside, and say where the models part."
    ),
    "verify": Flag(
        flags.DEFINE_boolean, "", "Verify the graph after every pass, to find one that breaks it."
    ),
    "dump-dir": Flag(
        flags.DEFINE_string, "DIR", "Write the graph here as text, before and after each pass."
    ),
    "dump-passes": Flag(flags.DEFINE_list, "a,b", "Dump around these passes only."),
    "signature": Flag(flags.DEFINE_string, "NAME", "Take this signature only."),
    "order": Flag(flags.DEFINE_integer, "N", "Check derivatives up to this order. Default: 1."),
    "mode": Flag(flags.DEFINE_string, "NAME", "reverse (the default), forward or both."),
    "seed": Flag(flags.DEFINE_integer, "N", "The seed of the random directions. Default: 0."),
    "install": Flag(
        flags.DEFINE_boolean, "", "Use this package's gradients, as after gradients.install()."
    ),
    "quiet": Flag(flags.DEFINE_boolean, "", "Print no progress and no summary."),
    "debug": Flag(flags.DEFINE_boolean, "", "Show tracebacks, and TensorFlow's own messages."),
}


@dataclass(frozen=True)
class Command:
    operands: tuple[str, ...]  # Optional ones are in brackets.
    summary: str
    details: str
    flags: tuple[str, ...]


COMMANDS = {
    "convert": Command(
        ("IN", "OUT"),
        "Write a model as a checked .tflite or .onnx file.",
        "IN is a SavedModel, a .keras, .h5 or .tflite file, or a frozen GraphDef. The ending of "
        "the new file OUT picks the format. Nothing is written unless the file computes the same "
        "as IN. If the model has state, its first values go to OUT.state.npz. Text ops at its "
        "start go to the SavedModel OUT.preprocessing.",
        (
            *("inputs", "tolerance", "no-check", "trust", "import", "signature"),
            *("quantize", "max-error", "percentile", "int8-io"),
            *("passes", "capacity", "report", "outputs", "load-library", "quiet", "debug"),
        ),
    ),
    "transform": Command(
        ("IN", "OUT"),
        "Write a transformed copy of a SavedModel.",
        "The new folder OUT appears whole or not at all, and IN is never changed. With neither "
        "--target nor --passes, the target is tf. IN may also be a folder of numbered versions, a "
        ".keras, .h5 or .tflite file, or a frozen GraphDef.",
        (
            *("target", "passes", "skip", "allow-ops", "capacity"),
            *("check", "tune", "inputs", "tolerance"),
            *("graph-def", "report", "html", "verify", "dump-dir", "dump-passes"),
            *("outputs", "trust", "import", "load-library", "quiet", "debug"),
        ),
    ),
    "inspect": Command(
        ("IN",),
        "Show a SavedModel's signatures, ops, loops, lists and variables.",
        "With --target, also show what blocks the target, which pass helps, and what would remain "
        "after the passes. With --html, IN may also be the JSON file of 'transform --report'.",
        (
            *("target", "passes", "skip", "allow-ops", "capacity"),
            *("html", "outputs", "trust", "import", "load-library", "debug"),
        ),
    ),
    "compare": Command(
        ("A", "B"),
        "Run two SavedModels and show the largest error of each output.",
        "Every signature of A is called several times, with state carried from call to call. The "
        "exit status is 0 only if B agrees with A.",
        ("inputs", "tolerance", "layers", "time", "outputs", "load-library", "quiet", "debug"),
    ),
    "check-gradients": Command(
        ("IN",),
        "Compare a SavedModel's gradients with finite differences.",
        "Each signature is checked for its float inputs and trainable variables. A failure names "
        "the element and the op, and the exit status is 1.",
        (
            *("inputs", "signature", "order", "mode", "seed", "install"),
            *("load-library", "quiet", "debug"),
        ),
    ),
    "passes": Command(
        ("[NAME]",),
        "List the passes and targets, or describe one.",
        "Passes that other packages register are included.",
        ("debug",),
    ),
}


def parse(name: str, words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The operands of a command, and its flags under Python names."""
    command = find_command(name)
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for key in command.flags:
        flag = FLAGS[key]
        flag.define(key, None if flag.value else False, flag.help, flag_values=values)
    hint = f"see '{PROGRAM} {name} --help'"
    try:
        operands = values([PROGRAM, *words])[1:]
    except flags.UnrecognizedFlagError as error:
        nearest = suggestion(f"--{error.flagname}", (f"--{key}" for key in command.flags))
        raise UsageError(f"{name} has no flag {'--' + error.flagname!r}. {nearest}") from None
    except flags.Error as error:
        raise UsageError(f"{error}; {hint}") from None
    required = [operand for operand in command.operands if not operand.startswith("[")]
    if not len(required) <= len(operands) <= len(command.operands) or "" in operands:
        raise UsageError(f"{name} takes {' '.join(command.operands)}, but got {operands}; {hint}")
    return operands, {key.replace("-", "_"): values[key].value for key in command.flags}


def find_command(name: str) -> Command:
    if name not in COMMANDS:
        raise UsageError(f"unknown command {name!r}. {suggestion(name, COMMANDS)}")
    return COMMANDS[name]


def general_help() -> str:
    rows = {" ".join((name, *c.operands)): c.summary for name, c in COMMANDS.items()}
    return (
        f"usage: {PROGRAM} COMMAND [FLAGS]\n\nConvert and rewrite TensorFlow models.\n\n"
        f"{_table(rows)}\n\n"
        f"For example: {PROGRAM} convert model.keras model.tflite\n"
        f"'{PROGRAM} COMMAND --help' lists a command's flags; --version prints the version."
    )


def command_help(name: str) -> str:
    command = find_command(name)
    rows = {f"--{key}={FLAGS[key].value}".rstrip("="): FLAGS[key].help for key in command.flags}
    text = textwrap.fill(f"{command.summary} {command.details}", _WIDTH)
    return (
        f"usage: {PROGRAM} {name} {' '.join(command.operands)} [FLAGS]\n\n{text}\n\n{_table(rows)}"
    )


def _table(rows: dict[str, str]) -> str:
    margin = max(map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(
            text, _WIDTH, initial_indent=f"  {key}".ljust(margin), subsequent_indent=" " * margin
        )
        for key, text in rows.items()
    )
