"""fusecheck ops: the names that --ops takes."""

import argparse
import textwrap

from fusecheck.backends import backend_name, driver_named
from fusecheck.backends.custom import import_user_module
from fusecheck.ops import OPS


def main(options: argparse.Namespace) -> int:
    for module in options.imports:
        import_user_module(module)
    vocabularies = [driver_named(backend_name(name)).vocabulary() for name in options.backends]
    families: dict[str, list[str]] = {}
    for name, op in sorted(OPS.items()):
        if all(v.weights.get(name, 1) and name in (v.ops or OPS) for v in vocabularies):
            families.setdefault("in place" if op.writes else op.family, []).append(name)
    for family, names in sorted(families.items()):
        print(textwrap.fill(f"{family}: {', '.join(names)}", 100, subsequent_indent="    "))
    return 0
