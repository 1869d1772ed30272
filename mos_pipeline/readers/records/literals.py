"""The values that a Python file assigns, worked out from its syntax tree. Nothing is executed."""

import ast
import math
import operator
import posixpath
from typing import Any

from mos_pipeline.base import limits
from mos_pipeline.base.errors import Refusal

_CONSTANTS = {"nan": math.nan, "NaN": math.nan, "inf": math.inf}
_ARITHMETIC = {ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


class Assignments:
    """A file's top-level names. One that only running it could tell is refused when it is used."""

    def __init__(self, name: str, text: str) -> None:
        self.lines: dict[int, int] = {}  # where each dictionary starts, by its id
        self._name, self._spent = name, 0
        self._values: dict[str, tuple[Any, int]] = {}  # with what each cost to build
        try:
            for statement in ast.parse(text).body:
                self._assign(statement)
        except SyntaxError as error:
            raise Refusal(
                f"{name}, line {error.lineno or 1:,}: the Python is broken or cut short "
                f"({error.msg}). Repair it, or write it again."
            ) from None
        except (RecursionError, MemoryError):
            raise Refusal(f"{name} is nested too deeply. Save plain lists of records.") from None

    def get(self, name: str) -> Any:
        """The value of a name, or None if the file does not assign it."""
        value, cost = self._values.get(name, (None, 0))
        if isinstance(value, Refusal):
            raise value
        self._spent += cost  # so that a few lines cannot double a value again and again
        if self._spent > limits.EXPANSION_ALLOWANCE:
            raise Refusal(f"{self._name}: '{name}' expands past the limit. Write the values out.")
        return value

    def _assign(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign([ast.Name(name)], node) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as node
            ):
                before = self._spent
                try:
                    self._values[name] = self._value(node), self._spent - before
                except Refusal as refusal:
                    self._values[name] = refusal, 0
                except (TypeError, ValueError, ArithmeticError):
                    self._values[name] = self._needs_running(node), 0
            case _:
                raise self._needs_running(statement)

    def _value(self, node: ast.expr | None) -> Any:
        self._spent += 1
        match node:
            case ast.Constant(value):
                self._spent += len(value) if isinstance(value, str | bytes) else 0
                return value
            case ast.List(items):
                return list(map(self._value, items))
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.Dict(keys, values) if all(keys):
                record = dict(zip(map(self._value, keys), map(self._value, values), strict=True))
                self.lines[id(record)] = node.lineno
                return record
            case ast.Name(name) if name in self._values:
                return self.get(name)
            case ast.Name(name) | ast.Attribute(_, name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.BinOp(left, ast.Add(), right):
                return self._value(left) + self._value(right)
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return _ARITHMETIC[type(sign)](float(self._value(left)), float(self._value(right)))
            case ast.JoinedStr(parts):
                return "".join(str(self._value(part)) for part in parts)
            case ast.FormattedValue(value, -1, None):
                return self._value(value)
            case ast.Call(ast.Name("float"), [argument], []):
                return float(self._value(argument))
            case ast.Call(ast.Name("dict"), [], keywords) if all(word.arg for word in keywords):
                return {word.arg: self._value(word.value) for word in keywords}
            case ast.Call(ast.Attribute(_, "array"), [argument], []):
                return self._value(argument)
            case ast.Call(
                ast.Attribute(ast.Attribute(_, "path"), "join")
                | ast.Attribute(ast.Name("VmafConfig" | "SurealConfig")),
                parts,
                [],
            ):
                return posixpath.join("", *map(self._value, parts))
        raise self._needs_running(node)

    def _needs_running(self, node: Any) -> Refusal:
        return Refusal(
            f"{self._name}, line {node.lineno:,}: this is code, and a dataset file is never "
            "executed. Write out its values, or save the dataset as JSON."
        )
