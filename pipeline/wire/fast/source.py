"""Collects lines of Python and compiles them into one function."""

import linecache
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class FunctionSource:
    def __init__(self, name: str, parameters: str, constants: Mapping[str, object]) -> None:
        self._name = name
        self._constants = dict(constants)
        self._lines = [f"def {name}({parameters}):"]
        self._depth = 1

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(header)
        self._depth += 1
        yield
        self._depth -= 1

    def constant(self, value: object) -> str:
        """A name under which the function can use the value."""
        name = f"constant_{len(self._constants)}"
        self._constants[name] = value
        return name

    def variable(self, role: str) -> str:
        """A name that no enclosing block uses."""
        return f"{role}_{self._depth}"

    def compile(self) -> Any:
        text = "\n".join(self._lines) + "\n"
        filename = f"<pipeline.wire.fast {self._name}>"
        # This lets tracebacks, profilers and `inspect` show the lines.
        linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
        exec(compile(text, filename, "exec"), self._constants)
        return self._constants[self._name]
