"""ONNX Runtime as a custom runtime of MLServer. It runs in MLServer's environment."""

import asyncio

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class OnnxModel(MLModel):  # type: ignore[misc]  # MLServer's types are Any here.
    async def load(self) -> bool:
        parameters = self.settings.parameters
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = parameters.extra["threads"]
        if parameters.extra["no_spin"]:
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.in_thread = parameters.extra["in_thread"]
        self.session = onnxruntime.InferenceSession(parameters.uri, options)
        self.names = [output.name for output in self.session.get_outputs()]
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        feeds = {each.name: NumpyCodec.decode_input(each) for each in payload.inputs}
        if self.in_thread:
            arrays = await asyncio.to_thread(self.session.run, None, feeds)
        else:
            arrays = self.session.run(None, feeds)
        outputs = list(map(NumpyCodec.encode_output, self.names, arrays))
        return InferenceResponse(model_name=self.name, outputs=outputs)
