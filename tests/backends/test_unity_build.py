import pytest
import torch
from torch._inductor.codecache import CppPythonBindingsCodeCache

from fusecheck.backends.inductor.unity_build import unity_build


def gathered(x, index):
    return (x.sin() @ x.cos().T)[index].exp()


def test_kernels_share_a_library_and_still_raise(monkeypatch):
    sources, load = [], CppPythonBindingsCodeCache.load_pybinding_async

    def recording(types, source, **how):
        sources.append(source)
        return load(types, source, **how)

    monkeypatch.setattr(CppPythonBindingsCodeCache, "load_pybinding_async", recording)
    torch.compiler.reset()
    compiled, x = torch.compile(gathered, dynamic=True), torch.rand(5, 3)
    with unity_build(), torch.compiler.config.patch(force_disable_caches=True):
        index = torch.tensor([4, 0])
        torch.testing.assert_close(compiled(x, index), gathered(x, index))
        with pytest.raises(RuntimeError, match="index out of bounds"):
            compiled(x, torch.tensor([5, 0]))
    assert [source.count("noinline") for source in sources] == [2]
