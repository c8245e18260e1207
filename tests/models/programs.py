"""Modelled programs and kernel launches."""

import math
import re
import weakref

import numpy as np
import pyopencl as cl

from tests.models.backend import backend
from tests.models.memory import Memory
from tests.models.queues import Write
from yokecl.driver import api, host

_CODES = cl.status_code
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_BEYOND_EMBEDDED = re.compile(
    r"\b(?:\w+_)?(?:u?long|double)\d*\b|\b(?:static|extern)\b|\b(?:0x[\da-f]+|\d+)u?ll?u?\b", re.I
)


class Program:
    def __init__(self, context, text):
        self.context, self.text = context, text
        self.options, self.built_for, self.log = b"", [], ""
        context.machine.audit.register(self)

    def _build(self, options, devices):
        self.context.call("build", devices[0])
        self.options, self.log = options, self._objection(devices[0], options)
        self.log = self.log or backend().build(self.text, options)
        if self.log is not None:
            raise api.failure("clBuildProgram", _CODES.BUILD_PROGRAM_FAILURE)
        self.built_for = devices

    def get_build_info(self, device, param):
        return self.log

    def _objection(self, device, options):
        audit = self.context.machine.audit
        relaxed = re.search(rb"-cl-(fast|mad|unsafe|finite|no-signed|denorms)", options)
        audit.require(not relaxed, "a relaxed-math flag is given")
        if not device.builds:
            return "error: unknown target CPU 'generic'"
        if device.embedded:
            found = _BEYOND_EMBEDDED.search(_COMMENT.sub("", self.text))
            newer = re.search(rb"-cl-kernel-arg-info|-cl-std=CL(?!1\.1)", options)
            if found or newer:
                return f"error: {(found or newer)[0]} is not in the embedded profile of OpenCL 1.1"
        return None


class Kernel:
    """It has no argument information, and like a real one it does not keep its arguments alive."""

    def __init__(self, program, name):
        self.program, self.arguments = program, {}
        self.real = backend().kernel(program.text, program.options, name)
        program.context.machine.audit.register(self)

    def get_work_group_info(self, param, device):
        if param == cl.kernel_work_group_info.WORK_GROUP_SIZE:
            return device.max_work_group_size
        return self.real.get_work_group_info(param, backend().device)

    def set_arg(self, position, value):
        self.program.context.call("argument", self.program.built_for[0])
        self.arguments[position] = weakref.ref(value) if isinstance(value, Memory) else value

    _set_arg_buf = set_arg


def launch(queue, kernel, size, local, offset=None):
    queue.context.call("enqueue", queue.device)
    device, audit = queue.device, queue.audit
    _check_sizes(audit, device, size, local, offset or (0,) * len(size))
    audit.insist(device in kernel.program.built_for, "a kernel was not built for the device")
    arguments = [kernel.arguments[position] for position in range(kernel.real.num_args)]
    for position, argument in enumerate(arguments):
        if isinstance(argument, weakref.ref):
            arguments[position] = argument()
            audit.insist(arguments[position] is not None, "a released object is used")
    memories = list(dict.fromkeys(each for each in arguments if isinstance(each, Memory)))

    def work(activity):
        lines = {memory: _lines(memory, device.write_back) for memory in memories}
        cached = {memory: around.copy() for memory, (around, _) in lines.items()}
        before = {memory: cached[memory][inside] for memory, (_, inside) in lines.items()}
        after, strayed = backend().run(
            kernel.real, kernel.program.text, arguments, before, size, local, offset
        )
        audit.require(not strayed, "a kernel writes outside its buffer")
        audit.overlaps += any(each.device is not device for each in activity.rivals)
        writes = []
        for memory, use in zip(memories, activity.uses, strict=True):
            around, inside = lines[memory]
            changed = np.zeros(around.size, bool)
            changed[inside] = before[memory] != after[memory]
            if changed.any():
                use.writes = True
                audit.require(not memory.flags & api.READ_ONLY, "a read-only object is written")
                memory.unpublished = memory.home is not None and not memory.imported
                cached[memory][inside] = after[memory]
                if device.write_back > 1:
                    dirty = changed.reshape(-1, device.write_back).any(axis=1)
                    first = around.ctypes.data // device.write_back
                    activity.lines.update((np.flatnonzero(dirty) + first).tolist())
                    changed = dirty.repeat(device.write_back)
                writes.append(Write(around, cached[memory], changed))
        return writes

    queue.machine.calls["kernel"] += 1
    seconds = math.prod(size) * device.seconds_per_item
    return queue.enqueue("kernel", memories, work, seconds=seconds)


def _lines(memory, line):
    """The whole cache lines that hold an object, and where it lies in them."""
    address = memory.data.ctypes.data
    lead = address % line
    size = lead + memory.size + -(lead + memory.size) % line
    return np.asarray(host.view(address - lead, size)), slice(lead, lead + memory.size)


def _check_sizes(audit, device, size, local, offset):
    ends = [first + count for first, count in zip(offset, size, strict=True)]
    fits = min(size) > 0 and max(ends) < 1 << device.address_bits
    audit.insist(fits, "a global size is invalid", _CODES.INVALID_GLOBAL_WORK_SIZE)
    if local is not None:
        sides = zip(size, local, device.max_work_item_sizes, strict=False)
        fits = all(count % side == 0 and side <= most for count, side, most in sides)
        fits &= math.prod(local) <= device.max_work_group_size
        audit.insist(fits, "a local size is invalid", _CODES.INVALID_WORK_GROUP_SIZE)
