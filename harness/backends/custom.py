"""Users' own compilers: a Backend, or any callable that works like torch.compile."""

import functools
import importlib
import inspect
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fusecheck.backends.base import SEARCH_CURRENT_FOLDER, Backend, Compiled, Driver, Script
from fusecheck.backends.dynamo import (
    CACHE_IMPORTS,
    COMPILED_A_GRAPH,
    COMPILED_EVERY_FRAME,
    DYNAMO_REFUSALS,
    NO_DISK_CACHES,
    DynamoWatch,
    dynamo_refusal,
    is_dynamo_disabled,
    is_dynamo_wrapper,
)
from fusecheck.eager.execute import run_source
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case, Options
from fusecheck.ops.vocabulary import FEATURES, Vocabulary

# A repro script does this itself. A driver has done it once, and leaves it out of what it runs.
_PREPARE = "assert not (problem := compiler.unavailable(device)), problem\n"
# One for each class and process, since creating one may load a compiler or take a licence.
_instances: dict[type[Backend], Backend] = {}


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


def _backend_of(compiler: Any, name: str) -> Backend | None:
    """None for a plain callable. Raises UsageError for what is neither."""
    if inspect.isclass(compiler) and issubclass(compiler, Backend):
        try:
            if compiler not in _instances:
                _instances[compiler] = compiler()
            return _instances[compiler]
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"cannot create the backend {name}: {type(error).__name__}: {error}. "
                "Its __init__ must work without arguments."
            ) from None
    if isinstance(compiler, Backend):
        return compiler
    if not callable(compiler):
        raise UsageError(
            f"the backend {name} is a {type(compiler).__name__}. It must be a "
            "fusecheck.Backend, or a callable that takes a function and returns it compiled."
        )
    # A class whose instances can be called may itself stand for the compiled function.
    if inspect.isclass(compiler) and "__call__" not in dir(compiler):
        raise UsageError(
            f"the backend {name} is a class whose instances cannot be called. Make it a subclass "
            "of fusecheck.Backend, with a compile() method."
        )
    return None


def _require_one_parameter(compile_function: Any, name: str) -> None:
    try:
        signature = inspect.signature(compile_function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(None)
    except TypeError:
        raise UsageError(
            f"the backend {name} takes ({', '.join(signature.parameters)}), and must take one "
            "function. If it is a backend for torch.compile, put "
            "functools.partial(torch.compile, backend=...) around it."
        ) from None


class CustomDriver(Driver):
    def __init__(self, compiler: Any, name: str = "") -> None:
        """`name` is the module:attribute that a repro script can import it by, if it has one."""
        self._importable = bool(name)
        self.name = name or getattr(compiler, "__name__", type(compiler).__name__)
        self._local = _is_from_current_folder(name.partition(":")[0])
        backend = _backend_of(compiler, self.name)
        self._is_plain = backend is None
        self._is_class = inspect.isclass(compiler)
        self._compiler = compiler if backend is None else backend
        self._backend = Backend() if backend is None else backend
        self.packages = (*Driver.packages, name.partition(":")[0].partition(".")[0])
        self._ready_on: set[str] = set()
        _require_one_parameter(compiler if backend is None else backend.compile, self.name)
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
        inherited = getattr(self._backend.compile, "__func__", None) is Backend.compile
        if inherited and not self._is_plain:
            return "it must override compile(), which takes a function and returns it compiled."
        self._ready_on.add(device)
        return None

    def version(self) -> str:
        return self._backend.version()

    def preload(self, device: str) -> tuple[str, ...]:
        # Most compilers import this, and it takes seconds.
        return ("torch._dynamo",)

    def vocabulary(self) -> Vocabulary:
        plain = Vocabulary(features=FEATURES - {"symbolic-sizes"})
        return plain.restricted(self._backend.ops, self._backend.dtypes)

    def compile_script(self, options: Options) -> Script:
        module, _, attribute = self.name.partition(":")
        if not self._is_plain:
            body = _PREPARE + "compiled = compiler.compile(f)\n"
        else:
            body = f"compiled = {f'{module}.{attribute}' if self._importable else 'compiler'}(f)\n"
        if not self._importable:
            return Script((), body, (), refusals=DYNAMO_REFUSALS)
        imports = [SEARCH_CURRENT_FOLDER] * self._local + [f"import {module}"] * (module != "torch")
        imports += [self._creation()] * (not self._is_plain)
        proof = COMPILED_A_GRAPH * (self._compiler is torch.compile)
        return Script(tuple(imports), body, (), proof=proof, refusals=DYNAMO_REFUSALS)

    def script(self, case: Case) -> Script:
        return replace(super().script(case), proof=COMPILED_EVERY_FRAME)

    def _creation(self) -> str:
        """Among a script's imports, so that a repro with a history runs it once."""
        return f"compiler = {self.name.replace(':', '.')}{'()' * self._is_class}"

    def load(self, script: Script, device: str) -> Compiled:
        if device not in self._ready_on:
            self.require_available(device)
        own = replace(
            script,
            imports=tuple(line for line in script.imports if line != self._creation()),
            body=script.body.replace(_PREPARE, ""),
            namespace={**script.namespace, "compiler": self._compiler},
        )
        return _CustomCompiled(own, device, self.name)

    def refusal(self, error: BaseException) -> str | None:
        return dynamo_refusal(error)


class _CustomCompiled(Compiled):
    def __init__(self, script: Script, device: str, name: str) -> None:
        super().__init__(script, device)
        compiled = self.namespace["compiled"]
        if not callable(compiled):
            raise UsageError(
                f"the backend {name} returned {type(compiled).__name__}, which cannot be called. "
                "Return the compiled function, or raise fusecheck.Unsupported to decline a case."
            )
        self._dynamo = None
        # A wrapper compiles at its first call, so this is still in time.
        if is_dynamo_wrapper(compiled):
            run_source("\n".join((*CACHE_IMPORTS, NO_DISK_CACHES)), device)
            self._dynamo = DynamoWatch()

    def untested(self) -> str | None:
        if self.namespace["compiled"] is self.namespace["f"] and is_dynamo_disabled():
            return "TORCHDYNAMO_DISABLE is set, and the function came back as it was"
        return self._dynamo.untested() if self._dynamo else None

    def facts(self) -> set[str]:
        return self._dynamo.facts() if self._dynamo else set()
