"""Once imported, the reference run kills its process on any program with a cat."""

import os

from fusecheck.oracle import check

_real = check.run_reference


def _reference(program, *rest):
    if any(node.op == "cat" for node in program.nodes):
        os.abort()
    return _real(program, *rest)


check.run_reference = _reference
