"""With `--import unsteered`, a run recognises known issues but does not avoid them."""

from fusecheck.fuzz import sources

sources.steered = lambda case, *_: (case, [])
