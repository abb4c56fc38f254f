"""A network as one C99 file that allocates nothing and needs only libm."""

import re
import textwrap
from string import Template

import numpy as np

from fastnn.model.network import Network
from fastnn.spec.activations import LEAK, SELU_DEPTH, SELU_SCALE
from fastnn.spec.layers import NORM_EPSILON, Dense, Layer, LayerNorm, Tensor
from fastnn.spec.losses import LOSSES

KEYWORDS = """auto break case char const continue default do double else enum extern float for goto
    if inline int long register restrict return short signed sizeof static struct switch typedef
    union unsigned void volatile while _Bool _Complex _Imaginary"""
VALUES_PER_LINE = 4

# In all templates, $real is float or double. $f is then "f" or nothing, as in expf and 0.5f.
ELEMENTWISE = {
    "relu": "z < 0 ? 0 : z",
    "leaky_relu": f"z < 0 ? {LEAK}$f * z : z",
    "sigmoid": "1 / (1 + exp$f(-z))",
    "tanh": "tanh$f(z)",
    "selu": f"z > 0 ? {SELU_SCALE}$f * z : {SELU_DEPTH}$f * expm1$f(z)",
    "gelu": f"0.5$f * z * erfc$f(-{0.5**0.5}$f * z)",
    "silu": "z / (1 + exp$f(-z))",
    "softplus": "(z < 0 ? 0 : z) + log1p$f(exp$f(-fabs$f(z)))",
    "sin": "sin$f(z)",
    "exp": "exp$f(z)",
}
FUNCTIONS = {
    "dense": """
        static void ${name}_dense(size_t n_in, size_t n_out, const $real *restrict weights,
            const $real *restrict biases, const $real *restrict inputs, $real *restrict outputs)
        {
            for (size_t j = 0; j < n_out; j++)
                outputs[j] = biases[j];
            for (size_t i = 0; i < n_in; i++, weights += n_out)
                for (size_t j = 0; j < n_out; j++)
                    outputs[j] += inputs[i] * weights[j];
        }
    """,
    "layer_norm": """
        static void ${name}_layer_norm(
            size_t n, const $real *gains, const $real *shifts, $real *values)
        {
            $real mean = 0, variance = 0, scale;
            for (size_t j = 0; j < n; j++)
                mean += values[j];
            mean /= ($real)n;
            for (size_t j = 0; j < n; j++)
                variance += (values[j] - mean) * (values[j] - mean);
            scale = 1 / sqrt$f(variance / ($real)n + $epsilon$f);
            for (size_t j = 0; j < n; j++)
                values[j] = gains[j] * (values[j] - mean) * scale + shifts[j];
        }
    """,
    "add": """
        static void ${name}_add(size_t n, const $real *others, $real *values)
        {
            for (size_t j = 0; j < n; j++)
                values[j] += others[j];
        }
    """,
    "softmax": """
        static void ${name}_softmax(size_t n, $real *values)
        {
            $real largest = values[0], total = 0;
            for (size_t j = 1; j < n; j++)
                largest = values[j] > largest ? values[j] : largest;
            for (size_t j = 0; j < n; j++) {
                values[j] = exp$f(values[j] - largest);
                total += values[j];
            }
            for (size_t j = 0; j < n; j++)
                values[j] /= total;
        }
    """,
} | {
    function: f"""
        static void ${{name}}_{function}(size_t n, $real *values)
        {{
            for (size_t j = 0; j < n; j++) {{
                const $real z = values[j];
                values[j] = {expression};
            }}
        }}
    """
    for function, expression in ELEMENTWISE.items()
}
HEAD = """
    /* A multilayer perceptron, written by fastnn. Compile it as C99, and link it with -lm.
     *
     * ${name}_predict reads $n_in value(s) from x and writes $n_out to y. They must not overlap.
     * It keeps no state, so any number of threads may call it at once.
     */
    #include <math.h>
    #include <stddef.h>

    void ${name}_predict(const $real *x, $real *y);
"""


class _Writer:
    """Collects the statements of the predicting function, and the helpers that they call."""

    def __init__(self, network: Network, name: str) -> None:
        self._network, self._name = network, name
        self._single = network.dtype == np.float32
        self.real = "float" if self._single else "double"
        self.statements: list[str] = []
        self.called: set[str] = set()

    def fill(self, template: str, **more: int) -> str:
        words = {"name": self._name, "real": self.real, "f": "f" if self._single else ""}
        text = textwrap.dedent(template).strip()
        return Template(text).substitute(words, epsilon=NORM_EPSILON, **more)

    def call(self, function: str, *arguments: int | str | Tensor) -> None:
        if function != "identity":
            self.called.add(function)
            listed = (self._named(a) if isinstance(a, Tensor) else str(a) for a in arguments)
            self.statements.append(f"{self._name}_{function}({', '.join(listed)});")

    def constant(self, tensor: Tensor) -> str:
        # 9 digits give back every float exactly, and 17 every double.
        style = "{:.8e}f" if self._single else "{:.16e}"
        values = list(map(style.format, self._network.params[tensor.span].tolist()))
        starts = range(0, len(values), VALUES_PER_LINE)
        lines = (", ".join(values[start : start + VALUES_PER_LINE]) for start in starts)
        body = ",\n    ".join(lines)
        return (
            f"static const {self.real} {self._named(tensor)}[{tensor.size}] = {{\n    {body}\n}};"
        )

    def _named(self, tensor: Tensor) -> str:
        return f"{self._name}_{tensor.name}_{tensor.number}"


def c_source(network: Network, name: str, two_classes: bool) -> str:
    """With `two_classes`, the one output p is given as (1 - p, p)."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"name must be a C identifier, of letters, digits and _, got {name!r}")
    if name in KEYWORDS.split():
        raise ValueError(f"name must be a C identifier, but {name!r} is a keyword")
    writer, sizes = _Writer(network, name), network.sizes
    # Dense layers write to two arrays in turn, and the other layers work in place.
    for turn, array in enumerate(("even", "odd")):
        if widths := sizes[1 + turn : -1 : 2]:
            writer.statements.append(f"{writer.real} {array}[{max(widths)}];")
    for layer in network.architecture.layers:
        _write_layer(writer, layer, n_dense=len(sizes) - 1)
    writer.call(LOSSES[network.loss].link.name, sizes[-1], "y")
    if two_classes:
        writer.statements += ["y[1] = y[0];", "y[0] = 1 - y[1];"]

    parts = [writer.fill(HEAD, n_in=sizes[0], n_out=sizes[-1] + two_classes)]
    parts += map(writer.constant, network.architecture.tensors)
    parts += (writer.fill(FUNCTIONS[function]) for function in sorted(writer.called))
    body = "".join(f"    {statement}\n" for statement in writer.statements)
    parts.append(
        writer.fill("void ${name}_predict(const $real *x, $real *y)") + f"\n{{\n{body}}}\n"
    )
    return "\n\n".join(parts)


def _write_layer(writer: _Writer, layer: Layer, n_dense: int) -> None:
    def array_after(number: int) -> str:
        """The array that holds the outputs of this dense layer."""
        return "x" if number < 0 else "y" if number == n_dense - 1 else ("even", "odd")[number % 2]

    before, values = array_after(layer.number - 1), array_after(layer.number)
    if isinstance(layer, Dense):
        writer.call("dense", layer.n_in, layer.n_out, layer.weights, layer.biases, before, values)
    elif isinstance(layer, LayerNorm):
        writer.call("layer_norm", layer.n_out, layer.gains, layer.shifts, values)
    else:  # a residual connection goes round one dense layer
        writer.call("add", layer.n_out, before, values)
    writer.call(layer.activation, layer.n_out, values)
