"""Users' own compilers: a Backend, or any callable that works like torch.compile."""

import functools
import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from fusecheck.backends.base import SEARCH_CURRENT_FOLDER, Backend, Driver, Script
from fusecheck.errors import UsageError
from fusecheck.ir.case import Options
from fusecheck.ops.vocabulary import FEATURES, Vocabulary


def import_user_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"cannot import {name!r}: {type(error).__name__}: {error}. It must be installed, on "
            "PYTHONPATH or in the current folder, and import cleanly."
        ) from None


def _is_from_current_folder(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file:
        return False
    path = Path(file).absolute()
    depth = module.count(".") + (path.stem == "__init__")
    return depth < len(path.parents) and path.parents[depth].resolve() == Path.cwd()


class CustomDriver(Driver):
    # Most compilers import this, and it takes seconds.
    preload = ("torch._dynamo",)

    def __init__(self, compiler: Any, name: str = "") -> None:
        """`name` is the module:attribute that a repro script can import it by, if it has one."""
        self._importable = bool(name)
        self.name = name or getattr(compiler, "__name__", type(compiler).__name__)
        self._compiler = compiler
        self._local = _is_from_current_folder(name.partition(":")[0])
        is_class = inspect.isclass(compiler) and issubclass(compiler, Backend)
        try:
            backend = compiler() if is_class else compiler
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"cannot create the backend {self.name}: {type(error).__name__}: {error}. "
                "Its __init__ must work without arguments."
            ) from None
        if isinstance(backend, Backend):
            self._backend, self._suffix = backend, "().compile" if is_class else ".compile"
        elif callable(compiler):
            self._backend, self._suffix = Backend(), ""
        else:
            raise UsageError(
                f"the backend {self.name} is a {type(compiler).__name__}. It must be a "
                "fusecheck.Backend, or a callable that takes a function and returns it compiled."
            )
        self.promises_aliasing = self._backend.promises_aliasing

    @classmethod
    def named(cls, name: str) -> "CustomDriver":
        module, _, attribute = name.partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), *attribute.split("."))):
            raise UsageError(f"{name!r} is no backend name. Write it as package.module:attribute.")
        try:
            found = functools.reduce(getattr, attribute.split("."), import_user_module(module))
        except AttributeError:
            raise UsageError(f"{module} has no attribute {attribute!r}. Check its name.") from None
        return cls(found, name)

    def unavailable(self, device: str) -> str | None:
        if problem := self._backend.unavailable(device):
            return problem
        if self._suffix and getattr(self._backend.compile, "__func__", None) is Backend.compile:
            return "it must override compile(), which takes a function and returns it compiled."
        return None

    def version(self) -> str:
        return self._backend.version()

    def vocabulary(self) -> Vocabulary:
        plain = Vocabulary(features=FEATURES - {"symbolic-sizes"})
        return plain.restricted(self._backend.ops, self._backend.dtypes)

    def compile_script(self, options: Options) -> Script:
        if not self._importable:
            body = f"compiled = compiler{self._suffix}(f)\n"
            return Script((), body, (), namespace={"compiler": self._compiler})
        module, _, attribute = self.name.partition(":")
        imports: tuple[str, ...] = () if module == "torch" else (f"import {module}",)
        if self._local:
            imports = (SEARCH_CURRENT_FOLDER, *imports)
        return Script(imports, f"compiled = {module}.{attribute}{self._suffix}(f)\n", ())
