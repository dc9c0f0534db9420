"""A script's use of AOTInductor, put off until it calls what it has loaded.

Repro scripts quote this, so it needs only torch.
"""

import contextlib
import copy
import pkgutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import _disable_current_modes


def changed_settings(module: str) -> dict[str, Any]:
    """The entries of one of torch's config modules that are not at their defaults."""
    config = sys.modules.get(module)
    return {
        name: value
        for name, value in (config._get_dict(skip_default=True) if config else {}).items()
        if config and value != config._config[name].default
    }


@contextlib.contextmanager
def deferred_packaging(compiler: Callable[..., Any], is_own: Callable[[], bool]) -> Iterator[None]:
    """Loading a package gives `compiler` its model. `is_own` says that the script is running.

    A package that the script has not called by its end is called on its example inputs.
    """
    export = torch.export.export
    models: dict[Any, tuple[str, Any]] = {}
    packages: dict[Any, tuple[Any, Any, dict[str, Any]]] = {}
    called, stack = set[Any](), contextlib.ExitStack()

    def exporting(mod: Any, *args: Any, **kwargs: Any) -> Any:
        program = export(mod, *args, **kwargs)
        models[program] = str(program.graph), mod
        return program

    def packaging(exported_program: Any, *_: Any, package_path: Any = None, **more: Any) -> Any:
        graph, model = models.get(exported_program, ("", None))
        # Once the script has edited the graph, the model no longer says what it means.
        model = model if graph == str(exported_program.graph) else exported_program.module()
        settings = changed_settings("torch._inductor.config") | (more.get("inductor_configs") or {})
        path = package_path or f"{tempfile.gettempdir()}/{uuid.uuid4().hex}.pt2"
        if isinstance(file := place(path), Path) and not file.exists():
            # The script may look at it. One that is there already stays as it is.
            file.touch()
            stack.callback(file.unlink, missing_ok=True)
        packages[place(path)] = (*copy.deepcopy((model, exported_program)), settings)
        return path

    def loading(path: Any, *args: Any, **kwargs: Any) -> Any:
        if place(path) not in packages:
            raise FileNotFoundError("only a package that the script has built can be checked")
        model, program, settings = packages[place(path)]
        model = copy.deepcopy(model)

        def packaged(*args: Any, **kwargs: Any) -> Any:
            with torch.no_grad():
                return model(*args, **kwargs)

        # A package keeps its weights and buffers to itself, so they are no inputs.
        vars(packaged)["site"] = None
        compiled = compiler(packaged, backend="aoti", program=program, inductor_configs=settings)

        def call(*args: Any, **kwargs: Any) -> Any:
            called.add(place(path))
            return compiled(*args, **kwargs)

        return call

    def place(path: Any) -> Any:
        return Path(path).resolve() if isinstance(path, str | Path) else path

    def patch(name: str, stand_in: Any) -> Any:
        real = pkgutil.resolve_name(name)

        def either(*args: Any, **kwargs: Any) -> Any:
            with _disable_current_modes():
                return (stand_in if is_own() else real)(*args, **kwargs)

        return mock.patch(name, either)

    with (
        stack,
        patch("torch.export.export", exporting),
        patch("torch._inductor.aoti_compile_and_package", packaging),
        patch("torch._inductor.package.load_package", loading),
    ):
        yield
        for path in [path for path in packages if path not in called]:
            args, kwargs = packages[path][1].example_inputs
            loading(path)(*args, **kwargs)
