"""With `--import unsteered`, a run recognises known issues but does not avoid them."""

from fusecheck.campaign import drawing

drawing.is_steered = lambda number, starts_late: False
