"""Reading an nvFuser repro script as a case."""
