"""The ``compile-loops`` pass."""

from dataclasses import dataclass

from tfx_passes.ir import Builder, Call, Cloner, Function, Module, loops_in, regions_in
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_COMPILED = {"_XlaMustCompile": True, "_noinline": True}
_LIMITS = "XLA compiles the loops anew for each shape of their inputs, in the first such call"


@dataclass(frozen=True)
class CompileLoops(Pass):
    """Have XLA compile each function that holds a loop, as `jit_compile=True` would.

        f(x) = while ...    ->    f(x) = g(x)  where  g(x) = while ...  is compiled

    The function must already be one that XLA takes, as after target `xla`. No target runs this
    pass; `--tune` tries it.
    """

    name = "compile-loops"

    def run(self, module: Module, context: Context) -> None:
        editable = set(structured_functions(module, context))
        pending, seen = module.roots(), set(module.roots())
        while pending:
            function = pending.pop()
            loops = loops_in(function)
            if function.attrs.get("_XlaMustCompile"):
                continue
            if not loops:
                calls = (region for region in regions_in(function) if isinstance(region, Call))
                fresh = [f for f in dict.fromkeys(call.callee for call in calls) if f not in seen]
                seen.update(fresh)
                pending += fresh
            elif module.runs_on_demand(function):
                context.declined(loops[0].node, "it is not inside a function")
            elif any(node.is_protected for node in function.nodes):
                context.declined(loops[0].node, "the model refers to a node beside it by name")
            elif function in editable:
                _compile(function)
                context.changed("functions compiled")
        if context.report.changed:
            context.note(_LIMITS)


def _compile(function: Function) -> None:
    inner = Function(f"compiled_{function.name}", dict(_COMPILED))
    cloner = Cloner(inner, {param: inner.add_param_like(param) for param in function.params})
    cloner.clone(function.nodes)
    inner.exit.set_inputs(map(cloner.value, function.results))
    inner.exit.add_controls(map(cloner.node, function.exit.controls))
    for node in list(function.nodes):
        node.erase()
    builder = Builder(function)
    call = builder.call(inner, function.params)
    call.attrs["_XlaMustCompile"] = True
    function.exit.set_inputs(map(builder.identity, call.outputs))
    function.exit.add_controls([call])
