"""The process in which PlaidML runs. It is started as a script and imports nothing of ours.

Requests are pickled `(method, arguments)` pairs on standard input. Each gets `(error, result)`.
"""

import contextlib
import ctypes
import json
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any


class Session:
    def __init__(self) -> None:
        import numpy
        import plaidml

        self._numpy, self._plaidml = numpy, plaidml
        self._context = plaidml.Context()
        plaidml.quiet()
        self._configurations: dict[str, Any] = {}
        self._devices: dict[str, Any] = {}
        self._functions: dict[int, tuple[Any, list[Any], list[tuple[Any, Any]]]] = {}
        # Importing plaidml has copied its settings file into the environment.
        self._chosen = os.environ.pop("PLAIDML_DEVICE_IDS", "").split()
        # Its stock configuration knows only some GPUs, so unless told otherwise try the other too.
        told = os.environ.get("PLAIDML_EXPERIMENTAL")
        for experimental in ("0", "1") if told is None else (told,):
            os.environ["PLAIDML_EXPERIMENTAL"] = experimental
            usable, self._unconfigured = plaidml.devices(self._context, return_all=True)
            for configuration in usable:
                self._configurations.setdefault(configuration.id.decode(), configuration)

    def devices(self) -> tuple[list[str], dict[str, str], list[str]]:
        """The ids that the user chose, all usable ones with descriptions, and unconfigured ones."""
        usable = {
            name: configuration.description.decode(errors="replace")
            for name, configuration in self._configurations.items()
        }
        others = [configuration.id.decode() for configuration in self._unconfigured]
        return self._chosen, usable, [name for name in others if name not in usable]

    def load(
        self,
        key: int,
        device: str,
        code: str,
        weights: Mapping[str, Any],
        inputs: Mapping[str, tuple[Any, Sequence[int]]],
        outputs: Mapping[str, tuple[Any, Sequence[int]]],
    ) -> None:
        """Bind a function to buffers and compile it, which PlaidML does only by running it."""
        invoker = self._plaidml.Invoker(self._context, self._plaidml.Function(code))
        for name, array in weights.items():
            invoker.set_input(name, self._upload(device, array))
        fed = []
        for name, (dtype, shape) in inputs.items():
            # Not zeros: an input may be a divisor that an earlier function has guarded.
            fed.append(self._upload(device, self._numpy.ones(shape, dtype)))
            invoker.set_input(name, fed[-1])
        results = []
        for name, (dtype, shape) in outputs.items():
            found = invoker.get_output_shape(name)
            sizes = tuple(dimension.size for dimension in found.dimensions)
            if (found.dtype, sizes) != (self._type(dtype), tuple(shape)):
                raise TypeError(f"{name} is {found.dtype.name}{sizes}, not {dtype}{tuple(shape)}")
            tensor = self._plaidml.Tensor(self._device(device), found)
            invoker.set_output(name, tensor)
            results.append((tensor, self._numpy.empty(shape, dtype)))
        self._functions[key] = invoker, fed, results
        self.run(key, {})

    def run(self, key: int, inputs: Mapping[int, Any]) -> list[Any]:
        """An input that is left out keeps its value from the last run."""
        invoker, fed, results = self._functions[key]
        for position, array in inputs.items():
            self._write(fed[position], array)
        invoker.invoke()
        for tensor, array in results:
            with tensor.mmap_current() as view:
                ctypes.memmove(array.ctypes.data, view.raw(), array.nbytes)
        return [array for _, array in results]

    def forget(self, key: int) -> None:
        self._functions.pop(key, None)

    def save(
        self,
        path: str,
        device: str,
        code: str,
        weights: Mapping[str, Any],
        ranks: Mapping[str, int],
        outputs: Sequence[str],
    ) -> None:
        """Weights reach the file only when they are bound through an applier."""
        applier = self._plaidml.Applier(self._context, self._plaidml.Function(code))
        composer = self._plaidml.Composer()
        for name, rank in ranks.items():
            placeholder = self._plaidml.Placeholder(rank)
            applier.add_input(name, placeholder)
            composer.add_input(name, placeholder)
        for name, array in weights.items():
            applier.add_input(name, self._upload(device, array))
        for name in outputs:
            composer.add_output(name, applier.add_output(name))
        # PlaidML needs a folder part in the path, and on Windows only ASCII.
        draft = Path(path)
        with contextlib.chdir(draft.parent):
            composer.build().save(f"./{draft.name}")

    def _device(self, name: str) -> Any:
        if name not in self._devices:
            self._devices[name] = self._plaidml.Device(self._context, self._configurations[name])
        return self._devices[name]

    def _type(self, dtype: Any) -> Any:
        return self._plaidml.DType["BOOLEAN" if dtype.kind == "b" else dtype.name.upper()]

    def _upload(self, device: str, array: Any) -> Any:
        shape = self._plaidml.Shape(self._context, self._type(array.dtype), *array.shape)
        tensor = self._plaidml.Tensor(self._device(device), shape)
        self._write(tensor, array)
        return tensor

    def _write(self, tensor: Any, array: Any) -> None:
        array = self._numpy.asarray(array, order="C")
        with tensor.mmap_discard(self._context) as view:
            ctypes.memmove(view.raw(), array.ctypes.data, array.nbytes)
            view.writeback()


def _listen(source: IO[bytes], requests: "queue.SimpleQueue[Any]") -> None:
    """Standard input closes when the parent ends, however that happens and whatever runs here."""
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)


def main() -> None:
    sys.path[:] = json.loads(sys.argv[1])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    # On Windows, loading a library hangs while another thread waits on standard input itself.
    source = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(source, requests), daemon=True).start()
    session = None
    while True:
        method, arguments = requests.get()
        reply: tuple[str | None, Any]
        try:
            session = session or Session()
            reply = None, getattr(session, method)(*arguments)
        except Exception as error:
            reply = f"{type(error).__name__}: {error}", None
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del arguments, reply


if __name__ == "__main__":
    main()
