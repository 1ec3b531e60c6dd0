"""TensorFlow Lite models on LiteRT or, where that has no wheel, on tflite-runtime."""

import ctypes
import hashlib
import os
import re
import resource
import signal
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError, SampleError
from edge_agent.model.features import Inside, choose_views
from edge_agent.model.flatbuffer import FlatTable
from edge_agent.model.inputs import image_layout
from edge_agent.model.runtime import Model
from edge_agent.model.tflite_graph import Graph, read_graph, with_outputs
from edge_agent.model.tflite_metadata import read_metadata

TRIAL_TIMEOUT_S = 120

_one_load_at_a_time = threading.Lock()


def load_tflite(name: str, content: bytes, threads: int, *, features: bool = False) -> Model:
    """With `features`, the runtime also gives the inner layers that a learner needs."""
    if content[4:8] != b"TFL3":
        raise ConfigError("it is not a TensorFlow Lite model: give a .tflite file")
    try:
        graph = read_graph(FlatTable(content))
        metadata = read_metadata(content)
    except (struct.error, LookupError) as error:
        raise ConfigError("the file is damaged or cut short: copy or download it again") from error
    # A row's own columns describe it better than any layer does.
    inside = Inside()
    if features and image_layout(graph.input.shape):
        inside = Inside(choose_views(graph.embedding, graph.maps), graph.logits)
    digest = hashlib.sha256(content).hexdigest()
    runtime = TFLiteRuntime(content, graph, threads, inside)
    return Model(name, digest, runtime, graph.last_operation, *metadata, graph.inner_quantization)


def interpreter_class() -> Any:
    """The installed runtime's Interpreter."""
    with suppress(ImportError):
        return import_module("ai_edge_litert.interpreter").Interpreter
    if int(np.__version__.split(".")[0]) < 2:
        with suppress(ImportError):
            return import_module("tflite_runtime.interpreter").Interpreter
    raise ConfigError(
        "no working TensorFlow Lite runtime is installed: run pip install ai-edge-litert or, "
        'on 32-bit Arm, pip install tflite-runtime "numpy<2"'
    )


def runtime_name() -> str:
    from importlib.metadata import version

    package = interpreter_class().__module__.partition(".")[0].replace("_", "-")
    return f"{package} {version(package)}"


class TFLiteRuntime:
    """Runs a model with one interpreter for each concurrent caller, since they cannot share one."""

    def __init__(self, content: bytes, graph: Graph, threads: int, inside: Inside) -> None:
        self.input, self.output, self.inside = graph.input, graph.output, inside
        self._wanted = [graph.output_tensor, *(layer.tensor for layer in inside.layers)]
        if inside.layers:
            content = with_outputs(content, [*dict.fromkeys(self._wanted)])
        self._content, self._threads = content, threads
        self._interpreter_class = interpreter_class()
        self._idle: list[tuple[Any, int]] = []
        with _one_load_at_a_time, _silenced_runtime():
            if _crashes(self._try_out):
                raise ConfigError("it crashes the runtime: download or convert it again")
            try:
                self._try_out()
            except (ValueError, RuntimeError, MemoryError) as error:
                reason = re.split(r"\.(?![a-z\d])|\n", str(error).strip())[0]
                raise ConfigError(
                    f"the runtime cannot load it ({reason:.160}): "
                    "convert it again, with built-in operators only"
                ) from error

    def run(self, tensor: NDArray[Any]) -> NDArray[Any]:
        return self.run_with_layers(tensor)[0]

    def run_with_layers(self, tensor: NDArray[Any]) -> list[NDArray[Any]]:
        """The output, and then each layer that `inside` names."""
        try:
            slot = self._idle.pop()
        except IndexError:
            slot = self._new_interpreter()
        interpreter, source = slot
        try:
            interpreter.set_tensor(source, tensor)
            interpreter.invoke()
            return [*map(interpreter.get_tensor, self._wanted)]
        except RuntimeError as error:
            raise SampleError(f"the model failed on it: {error}") from error
        finally:
            self._idle.append(slot)

    def _new_interpreter(self) -> tuple[Any, int]:
        interpreter = self._interpreter_class(
            model_content=self._content, num_threads=self._threads
        )
        interpreter.allocate_tensors()
        return interpreter, interpreter.get_input_details()[0]["index"]

    def _try_out(self) -> None:
        # A model with an open size is refused later, for that reason.
        if -1 not in self.input.shape:
            self.run(np.zeros(self.input.shape, self.input.dtype))


@contextmanager
def _silenced_runtime() -> Iterator[None]:
    """The runtime prints notices from C++, and offers no switch for them.

    glibc lets a program assign its `stderr` variable. Unlike redirecting descriptor 2, that leaves
    Python's own messages and child processes alone.
    """
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    stderr = ctypes.c_void_p.in_dll(libc, "stderr")
    saved, null = stderr.value, ctypes.c_void_p(libc.fopen(os.devnull.encode(), b"we"))
    stderr.value = null.value
    try:
        yield
    finally:
        stderr.value = saved
        libc.fclose(null)


def _crashes(trial: Callable[[], None]) -> bool:
    """Run `trial` in a child process: the runtime trusts its file, and aborts on a bad one."""
    with warnings.catch_warnings():
        # Forking beside other threads is safe here: the child takes none of their locks.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            signal.alarm(TRIAL_TIMEOUT_S)
            trial()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0
