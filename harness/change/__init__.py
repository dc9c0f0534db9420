"""What differs between two builds of a compiler, and the code that a run is aimed at."""
