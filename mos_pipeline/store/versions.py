"""The version of a module's behaviour: a digest of the code and libraries that it imports.

Imports are read from the source, so that asking costs milliseconds and loads nothing.
"""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import xxhash

from mos_pipeline.store.seals import fingerprint

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(
    rb"^ *(import [\w.]+(?: as \w+)?(?= *(?:#.*)?\r?$)|from [\w.]+ import (?:\([^)]*\)|[\w, ]+))",
    re.MULTILINE,
)


@cache
def code_version(module: str) -> str:
    """Changes with any file or library release that the module uses, however indirectly."""
    files, libraries = uses(module)
    return fingerprint(
        [(file.relative_to(_PACKAGE).as_posix(), _digest(file)) for file in sorted(files)],
        [(library, _release(library)) for library in sorted(libraries)],
    )


def uses(module: str) -> tuple[set[Path], set[str]]:
    """The package's files that a module uses, templates beside them included; and its libraries."""
    files: set[Path] = set()
    libraries, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if (file := _file_of(name)) is None:
            libraries.add(name.partition(".")[0])
        elif file not in files:
            files.add(file)
            waiting += _imports(file)
    templates = (file for folder in {file.parent for file in files} for file in _beside(folder))
    return files.union(templates), libraries - sys.stdlib_module_names


@cache
def _file_of(module: str) -> Path | None:
    top, *rest = module.split(".")
    path = _PACKAGE.joinpath(*rest)
    files = (path.with_suffix(".py"), path / "__init__.py") if top == _PACKAGE.name else ()
    return next((file for file in files if file.is_file()), None)


@cache
def _imports(file: Path) -> list[str]:
    def modules(statement: ast.stmt) -> Iterator[str]:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            for alias in statement.names:
                inner = f"{statement.module}.{alias.name}"
                yield inner if _file_of(inner) else statement.module

    statements = ast.parse(b"\n".join(_IMPORT.findall(file.read_bytes()))).body
    return [module for statement in statements for module in modules(statement)]


@cache
def _beside(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix in (".jinja", ".css")]


@cache
def _digest(file: Path) -> str:
    return xxhash.xxh3_128_hexdigest(file.read_bytes())


@cache
def _release(library: str) -> list[str]:
    """The installed distributions that provide a module, as in `scikit_learn-1.6.0.dist-info`."""
    installed = _installed()
    if named := [info.name for info in installed if info.name.lower().startswith(f"{library}-")]:
        return named
    return [name for name, listing in _listings().items() if f"\n{library}/".encode() in listing]


@cache
def _installed() -> list[Path]:
    return sorted({info for folder in sys.path for info in Path(folder).glob("*.dist-info")})


@cache
def _listings() -> dict[str, bytes]:
    """Each distribution's files. `importlib.metadata` takes half a second to tell as much."""
    records = (info / "RECORD" for info in _installed())
    return {file.parent.name: b"\n" + file.read_bytes() for file in records if file.is_file()}
