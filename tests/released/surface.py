"""What users may rely on, one line each. Run as a program, it prints tests/public_surface.txt."""

import ast
import dataclasses
import importlib
import inspect
import re
from importlib.metadata import entry_points

import yaml
from pydantic import BaseModel

from payload_processor.cli import build_parser
from payload_processor.cli.describe import parameter_rows
from payload_processor.config.model import Config
from payload_processor.config.registry import find_type, registered
from payload_processor.testing.case_format import CaseFile
from tests.support import ROOT

RELEASES = sorted(file.parent for file in ROOT.glob("tests/released/*/public_surface.txt"))
MODULES = [
    "payload_processor",
    "payload_processor.streaming",
    "payload_processor.testing",
    "payload_plugins.selection",
    "payload_plugins.translate",
]
METRIC = re.compile(r'(?:counter|gauge|histogram|Counter|Gauge|Family)\(\s*"((?:ipp|gen_ai|payload_processor)_\w+)"')


def arguments(function):
    """Names, order and which are optional; not annotations, whose spelling varies with Python's version."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...) for p in parameters]
    return str(inspect.Signature(bare)).replace("Ellipsis", "…")


def python_names():
    described = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"python {path}{arguments(value) if inspect.isfunction(value) else ''}"
            if inspect.isclass(value) and value not in described and not issubclass(value, BaseModel):
                described.add(value)
                yield from (f"python {path}.{member}" for member in members(value))


def members(cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("payload_")]
    found = {name: value for base in ours for name, value in vars(base).items()}
    if dataclasses.is_dataclass(cls):
        found |= dict.fromkeys(field.name for field in dataclasses.fields(cls))
    for name, value in found.items():
        if not name.startswith("_") or (name == "__init__" and not getattr(cls, "_is_protocol", False)):
            yield name + (arguments(value) if inspect.isfunction(value) else "")


def flags():
    for command, parser in build_parser()[1].items():
        yield from (f"flag {command} {flag}" for flag in parser._option_string_actions if flag != "-h")


def keys():
    models = {"config": Config, "cases": CaseFile}
    built_in = [name for name, entry in registered().items() if entry.module.startswith("payload_plugins.")]
    models |= {f"plugin {name}": find_type(name).parameters for name in built_in}
    models |= {f"provider {e.name}": e.load().options_type for e in entry_points(group="payload_processor.providers")}
    for owner, model in models.items():
        yield owner
        yield from (f"{owner} {path} {default}".rstrip() for path, _, default, _ in parameter_rows(model))


def metrics():
    for file in [*ROOT.glob("payload_processor/**/*.py"), *ROOT.glob("plugins/**/*.py")]:
        yield from (f"metric {name}" for name in METRIC.findall(file.read_text()))


def chart_values(values, prefix=""):
    for key, value in values.items():
        yield from (
            chart_values(value, f"{prefix}{key}.") if value and isinstance(value, dict) else [f"chart {prefix}{key}"]
        )


def surface():
    values = yaml.safe_load((ROOT / "deploy/k8s/payload-processor/values.yaml").read_text())
    return sorted({*python_names(), *flags(), *keys(), *metrics(), *chart_values(values)})


def released():
    return {line for release in RELEASES for line in (release / "public_surface.txt").read_text().splitlines()}


def broken(promised, current):
    """The promised lines that no longer hold. A function may gain optional arguments."""
    functions = dict(_name_and_arguments(line) for line in current if _is_function(line))

    def still_takes_its_calls(line):
        name, old = _name_and_arguments(line)
        return name in functions and _takes_every_call(functions[name], old)

    return sorted(line for line in {*promised} - {*current} if not (_is_function(line) and still_takes_its_calls(line)))


def _is_function(line):
    return line.startswith("python ") and line.endswith(")")


def _name_and_arguments(line):
    name, _, rest = line.partition("(")
    return name, ast.parse(f"def _({rest.replace('…', '...')}: pass").body[0].args


def _takes_every_call(new, old):
    def positional(arguments):
        return [argument.arg for argument in arguments.posonlyargs + arguments.args]

    def by_name(arguments):
        return {argument.arg for argument in arguments.args + arguments.kwonlyargs}

    def required(arguments):
        names = positional(arguments)
        named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        return {*names[: len(names) - len(arguments.defaults)], *(one.arg for one, default in named if not default)}

    return (
        positional(new)[: len(positional(old))] == positional(old)
        and by_name(new) >= by_name(old)
        and required(new) <= required(old)
        and (not old.vararg or (new.vararg and positional(new) == positional(old)))
        and (not old.kwarg or new.kwarg)
    )


if __name__ == "__main__":
    print(*sorted({*surface(), *released()}), sep="\n")
