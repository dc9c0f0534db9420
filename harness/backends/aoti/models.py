"""A user's function as AOTInductor's packages. Scripts quote this, so it needs only torch."""

from typing import Any

import torch

from fusecheck.backends.aoti.packaged import Packaged, built
from fusecheck.eager.reachable import reachable


class NotExportable(Exception):
    """Much that runs in eager has no graph, and torch.export does not promise one."""


class PackagedModel(Packaged):
    """The modules that the function reaches become the package's weights."""

    def baked(self, leaves: list[Any]) -> list[Any]:
        state = [
            (id(x), x._version) if torch.is_tensor(x) else repr(x)
            for _, x in reachable({"f": self.function})
            if isinstance(x, torch.Tensor | int | float | str)
        ]
        return super().baked(leaves) + state

    def exported(self, module: torch.nn.Module, tensors: Any, sizes: Any) -> Any:
        for _, x in reachable({"f": self.function}):
            if isinstance(x, torch.nn.Module) and x not in set(module.modules()):
                module.add_module(f"model{len(module._modules)}", x)
        try:
            return super().exported(module, tensors, sizes)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise NotExportable(f"it does not export: {type(error).__name__}: {reason}") from error


def packaged_model(function: Any, program: Any = None, **options: Any) -> Any:
    """A script that packages a model brings its own exported `program`."""
    return built(program, **options) if program else PackagedModel(function, **options)
