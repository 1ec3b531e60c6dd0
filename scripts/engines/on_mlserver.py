"""Serves the bundled models with MLServer on the given port."""

import asyncio
import sys

from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import Base64Codec, NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse, MetadataTensor
from served import SERVED, Served


class Runtime(MLModel):
    async def load(self) -> bool:
        self._served = Served(self.name)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        given = payload.inputs[0]
        is_file = given.datatype == "BYTES"
        value = Base64Codec.decode_input(given)[0] if is_file else NumpyCodec.decode_input(given)
        scores = NumpyCodec.encode_output("scores", self._served.probabilities(value))
        return InferenceResponse(model_name=self.name, outputs=[scores])


async def serve(port: int) -> None:
    settings = Settings(host="127.0.0.1", http_port=port, parallel_workers=0, metrics_endpoint=None)
    models = [
        ModelSettings(
            name=name,
            implementation=Runtime,
            inputs=[MetadataTensor(name="input", datatype=datatype, shape=shape)],
        )
        for name, (_, datatype, shape) in SERVED.items()
    ]
    await MLServer(settings).start(models)


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
