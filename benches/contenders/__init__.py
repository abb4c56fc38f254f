"""One module for each contender.

`prepare(workload)` returns a function that does one timed call, or None if the contender cannot.
The call returns the outputs, the gradient by the last layer's weights, or those weights.
"""

MODULES = {
    "fastnn": "ours",
    "numpy": "plain_numpy",
    "scikit-learn": "scikit_learn",
    "PyTorch": "pytorch",
    "JAX": "jitted_jax",
    "ONNX Runtime": "onnx_runtime",
    "OpenVINO": "open_vino",
}
