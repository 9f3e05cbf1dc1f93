"""Usage: misuse.py PREFIX

Calls every function of the header with each of its handles null, then of another kind, and with each text not UTF-8.
"""

import ctypes
import re
import sys
from pathlib import Path

prefix = Path(sys.argv[1])
library = ctypes.CDLL(str(prefix / "lib/libcutask.so"))
library.cutask_last_error.restype = ctypes.c_char_p
header = (prefix / "include/cutask.h").read_text()
INVALID = int(re.search(r"CUTASK_ERROR_INVALID_INPUT (\d+)", header)[1])


class Grid(ctypes.Structure):
    _fields_ = [("kind", ctypes.c_int), ("cooperative", ctypes.c_int), ("sizes", ctypes.c_size_t * 10)]


def word(value):
    return ctypes.c_size_t(value) if isinstance(value, int) else value


def make(function, *arguments):
    handle = ctypes.c_void_p()
    assert getattr(library, function)(*map(word, arguments), ctypes.byref(handle)) == 0, library.cutask_last_error()
    return handle


succeed = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
one = ctypes.byref(ctypes.c_size_t(1))
runtime = make("cutask_runtime_new", b"backend=host")
flow, place = make("cutask_runtime_flow", runtime), make("cutask_place_device", 0)
data, partition = make("cutask_data_zeros", 2, 2, (ctypes.c_size_t * 2)(1, 1)), make("cutask_partition_blocked")
HANDLES = {
    "runtime": runtime,
    "flow": flow,
    "place": place,
    "data": data,
    "partition": partition,
    "task": make("cutask_flow_fence", flow),
    "block": make("cutask_flow_stream", flow, 0, 0, 0, ctypes.byref(ctypes.c_void_p())),
    "communicator": make("cutask_communicator_connect", runtime, ctypes.create_string_buffer(128), 0, 1, 0, 0),
    "condition": make("cutask_condition_nonzero", data),
    "graph": make("cutask_flow_record", flow, succeed, 0),
    "graph_cache": make("cutask_graph_cache_new", 1),
    "kernel": make("cutask_kernel_new", b"f()", 0, succeed, 0, 0),
    "module": make("cutask_module_cuda", b""),
    "place_grid": make("cutask_place_grid_new", 1, one, 1, ctypes.byref(place)),
    "placement": make("cutask_partition_evaluate", partition, 1, one, 1, one, 1, 0),
    "scalar": make("cutask_scalar_new", 5, one, 8),
    "text": make("cutask_runtime_report", runtime),
    # The CPU cannot make one.
    "joined": None,
}
OTHER_KIND = make("cutask_runtime_stream", runtime, place, ctypes.byref(ctypes.c_void_p()))
# Null has a meaning for these.
OPTIONAL = {(f"cutask_{it}", "place") for it in ("runtime_adopt", "communicator_from_env", "communicator_connect")}


def good(kind, name):
    """Enough for the call to reach the bad argument."""
    if (handle := re.fullmatch(r"(?:const )?cutask_(\w+) \*", kind)) and handle[1] in HANDLES:
        return HANDLES[handle[1]]
    if kind == "const char *":
        return b"nvcc" if name == "name" else b"f()"
    if kind.endswith("*"):
        return ctypes.create_string_buffer(b"\xff" * 8 if kind.endswith("**") else b"", 256)
    if kind.endswith("_fn"):
        return succeed
    return {"cutask_grid": Grid(1), "cutask_dtype": word(2), "cutask_priority": word(2)}.get(kind, word(0))


def bad(function, kind, name):
    if kind == "const char *":
        return [b"\xff"]
    handle = re.fullmatch(r"(?:const )?cutask_(\w+) \*", kind)
    if not handle or handle[1] not in HANDLES:
        return []
    return [OTHER_KIND] if (function, name) in OPTIONAL else [OTHER_KIND, None]


refusals, problems = 0, []
for function, listed in re.findall(r"^cutask_status (\w+)\((.*?)\);", header, re.MULTILINE | re.DOTALL):
    parameters = [re.fullmatch(r"\s*(.*?) ?(\w+)", it).groups() for it in listed.split(",")]
    for at, (kind, name) in enumerate(parameters):
        for value in bad(function, kind, name):
            arguments = [good(*it) for it in parameters]
            arguments[at] = value
            status, text = getattr(library, function)(*arguments), library.cutask_last_error().decode()
            cleared = not parameters[-1][0].endswith("**") or not any(arguments[-1].raw)
            if status != INVALID or f"`{name}` of `{function}`" not in text or not cleared:
                problems.append(f"{function} with a bad `{name}` gave {status}: {text}")
            refusals += 1
if problems or refusals < 300:
    sys.exit("\n".join([*problems, f"{refusals} calls were tried"]))
print(f"{refusals} bad calls were refused")
