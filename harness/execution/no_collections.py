"""The fork server's first import. It only imports and forks, so it has no garbage to collect."""

import gc

gc.disable()
