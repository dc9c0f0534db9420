"""A user's function as AOTInductor's packages. Scripts quote this, so it needs only torch."""

from typing import Any

import torch
from torch.export.graph_signature import OutputKind, TensorArgument
from torch.utils._pytree import tree_flatten, tree_unflatten

from fusecheck.backends.aoti.packaged import Packaged, built
from fusecheck.eager.reachable import reachable, version_of


class NotExportable(Exception):
    """Much that runs in eager has no graph, and torch.export does not promise one."""


def as_called(program: Any, inductor_configs: dict[str, Any]) -> Any:
    """The program's package, with Python's numbers back from the tensors that hold them."""
    package, specs = built(program, inductor_configs), program.graph_signature.output_specs
    kinds = [type(spec.arg) for spec in specs if spec.kind == OutputKind.USER_OUTPUT]

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(package(*args, **kwargs))
        for place, (x, kind) in enumerate(zip(leaves, kinds, strict=False)):
            leaves[place] = x.item() if torch.is_tensor(x) and kind is not TensorArgument else x
        return tree_unflatten(leaves, spec)

    return call


class PackagedModel(Packaged):
    """The modules that the function reaches become the package's weights."""

    def baked(self, leaves: list[Any]) -> list[Any]:
        state = [
            (id(x), version_of(x)) if torch.is_tensor(x) else repr(x)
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

    def built(self, program: Any) -> Any:
        return as_called(program, self.configs)


def packaged_model(function: Any, program: Any = None, **options: Any) -> Any:
    """A script that packages a model brings its own exported `program`."""
    return as_called(program, **options) if program else PackagedModel(function, **options)
