import sys
from pathlib import Path

# The scripts are no package: they run before anything is installed.
sys.path.append(str(Path(__file__).parents[2] / "scripts"))
