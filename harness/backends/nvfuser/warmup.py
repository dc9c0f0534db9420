"""Imports nvFuser for a fork server, unless that would keep its children from using CUDA."""

import ctypes
import importlib
import os

# Some builds start the CUDA driver when they are loaded, so a fork tries it first.
if not (trial := os.fork()):
    is_harmless = False
    try:
        importlib.import_module("nvfuser_direct")
        # This fails as long as the driver has not been started.
        count_devices = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount
        is_harmless = count_devices(ctypes.byref(ctypes.c_int())) != 0
    finally:
        os._exit(not is_harmless)
if not os.waitpid(trial, 0)[1]:
    importlib.import_module("nvfuser_direct")
