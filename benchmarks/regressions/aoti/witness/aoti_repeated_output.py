import torch


def f(x):
    first, second = x + 1, x * 2
    return first, first, second, second


def make_inputs():
    return (torch.randn(4),)


def packaged(function, fullgraph, dynamic):
    module = torch.nn.Module()
    module.forward = function
    inputs = make_inputs()
    size = torch.export.Dim.AUTO if dynamic else torch.export.Dim.STATIC
    program = torch.export.export(module, inputs, dynamic_shapes=[[size] * x.dim() for x in inputs])
    return torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program))


# Whoever runs a witness calls this on f.
torch.compile = packaged
