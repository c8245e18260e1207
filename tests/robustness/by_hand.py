"""Host code as one would write it without yokecl, to show that the models punish mistakes."""

import numpy as np

from yokecl.driver import api


class ByHand:
    """One kernel, and a queue for each device of a machine's first platform."""

    def __init__(self, machine, source, name):
        self.machine = machine
        devices = machine.platforms[0].get_devices()
        self.context = api.Context(devices)
        self.queues = [api.CommandQueue(self.context, device) for device in devices]
        program = api.Program(self.context, source)
        program._build(b"", devices)
        self._kernel = api.Kernel(program, name)

    def buffer(self, size=4096):
        return api.Buffer(self.context, api.READ_WRITE, size)

    def wrap(self, memory, access=api.READ_WRITE):
        return api.Buffer(self.context, access | api.USE_HOST_PTR, 0, memory)

    def together(self, *buffers, sizes=(32, 32)):
        """Run the kernel on each buffer, each on its own device, at the same time."""
        for queue, buffer, size in zip(self.queues, buffers, sizes, strict=False):
            self._kernel.set_arg(0, buffer)
            api.launch(queue, self._kernel, (size,), None)
            queue.flush()
        for queue in self.queues:
            queue.finish()

    def publish(self, buffer):
        mapped, _ = api.map_buffer(self.queues[0], buffer, api.MAP_READ, 0, buffer.size, np.uint8)
        mapped.base.release().wait()
