"""The estimators' parameters as options.

They are read from the estimators' source, since importing it takes a second, which `--help` can't
spare. The estimators check the values.
"""

import ast
import inspect
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpuboost.estimators.docstring import SHARED

SETTING = "setting_"
"""What sets the parameters apart among the parsed options."""
MODULES = ("classifier", "regressor", "gradient_boosting", "adaboost")
ONLY_IN_PYTHON = ("callbacks", "warm_start")
WORDS = {"none": None, "true": True, "false": False, "auto": "auto"}


class Parameter(NamedTuple):
    help: str
    is_flag: bool


def option_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@cache
def declared() -> dict[str, Parameter]:
    """The fields of the estimators' dataclasses, each with what their docstrings say of it."""
    folder = Path(__file__).parents[1] / "estimators"
    modules = [ast.parse((folder / f"{name}.py").read_bytes()) for name in MODULES]
    classes = [
        node
        for module in modules
        for node in module.body
        if isinstance(node, ast.ClassDef) and "dataclass" in map(_called, node.decorator_list)
    ]
    described: dict[str, list[str]] = {}
    for node in classes:
        owner = node.name.removeprefix("GradientBoosting")
        for name, text in _entries(ast.get_docstring(node) or "").items():
            described.setdefault(name, []).append(f"{owner}: {text}")
    shared = _entries(SHARED)
    return {
        name: Parameter(
            shared.get(name) or " ".join(described.get(name, [])),
            ast.unparse(field.annotation).startswith("bool"),
        )
        for node in classes
        for field in node.body
        if isinstance(field, ast.AnnAssign)
        and not (name := ast.unparse(field.target)).startswith("_")
        and name not in ONLY_IN_PYTHON
    }


def _called(decorator: ast.expr) -> str:
    return ast.unparse(decorator).partition("(")[0]


def _entries(docstring: str) -> dict[str, str]:
    """Of a docstring in NumPy's style."""
    entries = re.findall(r"^([\w, ]+) : (.*)((?:\n +.*)*)", inspect.cleandoc(docstring), re.M)
    return {
        name: " ".join(f"({types}) {text}".replace("`", "").split())
        for names, types, text in entries
        for name in names.split(", ")
    }


def value_of(text: str) -> Any:
    """A number, a word, a list as a,b or a dict as a=1,b=2. Python's own spellings work too."""
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    with suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(text)
        return list(value) if isinstance(value, tuple) else value
    parts = [part.strip() for part in text.split(",")]
    if all("=" in part for part in parts):
        pairs = (part.rpartition("=") for part in parts)
        return {key.strip(): value_of(value.strip()) for key, _, value in pairs}
    return parts if len(parts) > 1 else text


def in_options(message: str) -> str:
    """A message of the estimators', in the command's terms."""
    message = message.replace("X_val and y_val to fit", "--valid")
    names = "|".join(name for name in declared() if "_" in name)
    message = re.sub(rf"(?<![\w'])({names})(?![\w'])", lambda m: option_of(m[0]), message)
    return re.sub(
        r"^(\w+)(?= must be)", lambda m: option_of(m[0]) if m[0] in declared() else m[0], message
    )
