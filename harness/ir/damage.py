"""The patterns of damage that a failure can show. Stored files hold these very words."""

NEVER_WRITTEN = "never written"
ALL_ZEROS = "all zeros"
NAN_LOST = "NaN lost"
REORDERED = "right values in the wrong places"
AXIS_COLLAPSED = "an axis has shrunk to size 1"

UNCHANGED = "input unchanged"
READ_ONLY_CHANGED = "read-only input changed"
OUTSIDE_VIEW = "written outside the view"
OUTSIDE_STORAGE = "written outside the storage"
# A store that has the right values and the wrong strides.
WITHOUT_GAPS = "stored without the target's gaps"
ROW_MAJOR = "stored in row-major order"
MISPLACED_WRITES = (OUTSIDE_VIEW, OUTSIDE_STORAGE, READ_ONLY_CHANGED, WITHOUT_GAPS, ROW_MAJOR)

SHARED = "shared"
NOT_SHARED = "not shared"
