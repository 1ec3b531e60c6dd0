"""Serves the bundled models with KServe on the given port. They list no inputs, as is usual."""

import base64
import sys

from kserve import InferOutput, InferRequest, InferResponse, Model, ModelServer
from served import SERVED, Served


class Runtime(Model):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._served = Served(name)
        self.ready = True

    async def predict(self, payload: InferRequest, headers: object = None) -> InferResponse:
        given = payload.inputs[0]
        value = base64.b64decode(given.data[0]) if given.datatype == "BYTES" else given.as_numpy()
        scores = self._served.probabilities(value)
        output = InferOutput("scores", list(scores.shape), "FP32", scores.ravel().tolist())
        return InferResponse("1", self.name, [output])


if __name__ == "__main__":
    server = ModelServer(http_port=int(sys.argv[1]), enable_grpc=False)
    server.start([Runtime(name) for name in SERVED])
