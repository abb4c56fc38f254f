"""A plan in words."""

from fastnn._kernels.plan.plan import Kernel, LayerPlan, Plan, ProductPlan, Purpose


def describe(plan: Plan, itemsize: int) -> str:
    request, whole, rows = plan.request, plan.whole, plan.rows
    sharing = "share each layer" if rows.shares_layers else "take whole chunks"
    options = {
        "one thread runs it while that is timed quicker": whole.times_threads,
        "the inputs are copied": whole.copies_inputs,
        "the weights are packed once": whole.packs_weights,
        "the update is fused with the gradient": whole.fuses_update,
    }
    lines = [
        f"{Purpose(request.purpose).name.lower()}, up to {request.rows} rows:",
        f"  chunks: {rows.n_chunks}, in blocks of up to {rows.block_rows} rows",
        f"  threads: {whole.n_threads}, which {sharing}",
        *(f"  {text}" for text, holds in options.items() if holds),
        f"  scratch: {plan.scratch.size * itemsize / 1024:,.0f} KiB",
        f"  inputs: {_layout(whole.inputs_row_major)}",
    ]
    for layer in plan.layers:
        lines += _describe_layer(layer, request.sums_gradient)
    return "\n".join(lines)


def _layout(row_major: bool) -> str:
    return "row-major" if row_major else "column-major"


def _describe_layer(layer: LayerPlan, sums_gradient: bool) -> list[str]:
    activation = f"{layer.activation}{', fused' if layer.fuses_relu else ''}"
    lines = [
        f"  {layer.kind} {layer.n_in} -> {layer.n_out} ({activation}): {_layout(layer.row_major)}"
    ]
    if layer.kind != "dense":
        return lines
    lines.append(
        f"    forward: {_kernels(layer.forward, layer.reads_packed)}; {_tasks(layer.forward)}"
    )
    if layer.passes_deltas:
        lines.append(f"    deltas: {_kernels(layer.deltas)}; {_tasks(layer.deltas)}")
    if layer.trains and sums_gradient:
        usual = layer.transposed_gradient if layer.transposes_gradient else layer.gradient
        form = "transposed, " if layer.transposes_gradient else ""
        lines.append(f"    gradient: {form}{_kernels(usual)}; {_tasks(layer.gradient)}")
        if layer.transposed_gradient.skip_below and not layer.transposes_gradient:
            lines.append(f"      or transposed: {_skipping(layer.transposed_gradient)}")
    return lines


def _skipping(product: ProductPlan) -> str:
    return f"skipping below {min(product.skip_below, 1):.0%} non-zeros"


def _kernels(product: ProductPlan, packed_in_advance: bool = False) -> str:
    blocking = product.dense
    if blocking.kernel == Kernel.DOTS:
        return "dot products"
    source = (
        "packed in advance" if packed_in_advance else "packed" if blocking.packs_b else "in place"
    )
    precision = "bfloat16 " if blocking.bfloat16 else ""
    text = f"{precision}tiles on blocks of {blocking.depth} x {blocking.cols}, {source}"
    return f"{text}, or {_skipping(product)}" if product.skip_below else text


def _tasks(product: ProductPlan) -> str:
    counts = {"rows": product.row_tasks, "columns": product.col_tasks, "depth": product.depth_tasks}
    cuts = [f"{count} by {axis}" for axis, count in counts.items() if count > 1]
    return f"tasks: {', '.join(cuts) or 1}"
