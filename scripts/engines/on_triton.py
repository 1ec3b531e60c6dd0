"""Serves the bundled models with Triton, as NVIDIA's PyTriton ships it, on the given port."""

import os
import sys
import sysconfig
from functools import partial

import numpy as np
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig
from served import SERVED, Served

TYPES = {"UINT8": np.uint8, "FP32": np.float32, "BYTES": np.bytes_}


def answer(served: Served, dtype: type, requests: list[dict[str, np.ndarray]]) -> list[dict]:
    given = [request["input"] for request in requests]
    values = [each[0] if each.dtype.kind in "OS" else each for each in given]
    return [{"scores": served.probabilities(value).astype(dtype)} for value in values]


if __name__ == "__main__":
    # Triton embeds Python, and must load the same build as the standard library that it finds.
    os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    config = TritonConfig(http_port=int(sys.argv[1]), allow_grpc=False, allow_metrics=False)
    with Triton(config=config) as triton:
        for name, (_, datatype, shape) in SERVED.items():
            is_batched = shape[0] == -1
            # Triton sends FP16 only in the binary form.
            dtype = np.float16 if name == "unbatched" else np.float32
            triton.bind(
                model_name=name,
                infer_func=partial(answer, Served(name), dtype),
                inputs=[Tensor(tuple(shape[is_batched:]), TYPES[datatype], "input")],
                outputs=[Tensor((-1,) if is_batched else (1, -1), dtype, "scores")],
                config=ModelConfig(batching=is_batched, max_batch_size=1),
            )
        triton.serve()
