"""OpenVINO, which only predicts. It would round to bfloat16 unasked, so the precision is pinned."""

import os

import openvino

from benches.contenders.ours import network
from fastnn.io.onnx import onnx_bytes


def prepare(w):
    if w.task != "predict" or w.dtype != "float32":
        return None
    core, X = openvino.Core(), w.data()[0]
    model = core.read_model(onnx_bytes(network(w)))
    model.reshape(list(X.shape))
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if w.matmul == "bfloat16" else "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": int(os.environ.get("OMP_NUM_THREADS", 0)),
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer([X], share_inputs=True, share_outputs=True)[0]
