"""ONNX Runtime, which only predicts."""

import os

import onnxruntime

from benches.contenders.ours import network
from fastnn.io.onnx import onnx_bytes


def prepare(w):
    if w.task != "predict" or not w.is_plain:
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    session = onnxruntime.InferenceSession(onnx_bytes(network(w)), options)
    feed = {"X": w.data()[0]}
    return lambda: session.run(["outputs"], feed)[0]
