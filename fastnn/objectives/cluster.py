"""The objective on Dask arrays. The rows stay on the workers, and only sums come back."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from dask.delayed import delayed
from distributed import get_client, get_worker

from fastnn.backends.config import get_config
from fastnn.backends.interface import Dataset, Rule
from fastnn.backends.randomness import shuffled_rows
from fastnn.backends.state import OptimizerState
from fastnn.model.dataset import as_dataset
from fastnn.model.lazy import as_lazy_array, configured_as_client
from fastnn.model.network import Network
from fastnn.model.passes import evaluate, passes_of
from fastnn.objectives import rows as local
from fastnn.objectives.base import BaseObjective
from fastnn.support.arrays import Array, TableLike
from fastnn.support.inputs import check_finite, check_shape, is_lazy

# A dataset's fields. Dask can weigh and move a tuple of arrays, and leaves heavy ones in place.
Shard = tuple[Any, ...]


def _packed(data: Dataset) -> Shard:
    return tuple(getattr(data, field.name) for field in fields(data))


def _opened(shard: Shard) -> Dataset:
    """An array that came over the network lies wherever its message put it: perhaps unaligned."""
    parts: list[Any] = [
        np.require(part, requirements="A") if isinstance(part, np.ndarray) else part
        for part in shard
    ]
    return Dataset(*parts)


def _checked_shard(first_row: int, network: Network, *data: Any) -> Shard:
    try:
        dataset = as_dataset(network.architecture, network.dtype, *data)
        check_finite("X", dataset.X, network.dtype)
    except ValueError as error:
        raise ValueError(f"in the block that starts at row {first_row}, {error}") from None
    return _packed(dataset)


def _weight_of(shard: Shard) -> float:
    return _opened(shard).total_weight


def _losses(data: Dataset, network: Network, total_weight: float, with_gradient: bool) -> Array:
    gradient = np.zeros_like(network.params) if with_gradient else None
    loss = evaluate(network, data, total_weight, 0.0, gradient)
    return np.concatenate([[loss], () if gradient is None else gradient])


def _jacobian_products(data: Dataset, network: Network, deadline: float) -> Array:
    """NaN, if the time runs out. The deadline is by the wall clock, which machines share."""
    products = local.sum_jacobian_products(data, network, deadline - time.time())
    return np.array(np.nan) if products is None else products


def _outputs_and_targets(
    shard: Shard, network: Network, config: dict[str, Any]
) -> tuple[Array, Array]:
    data = _opened(shard)
    with configured_as_client(config):
        return network.predict(data.X), data.Y


def _take(shard: Shard, rows: Array) -> Shard:
    return _packed(local.take(_opened(shard), rows))


def _sum_with_error(terms: Iterable[Array]) -> tuple[Array, Array]:
    """A sum and what rounding took from it, so that the shards' placement does not show."""
    total = error = np.zeros(())
    with np.errstate(all="ignore"):
        for term in terms:
            before, total = total, total + term
            taken = total - before
            error = error + ((before - (total - taken)) + (term - taken))
    return total, error


def _sum_on_worker(
    shards: list[Shard], config: dict[str, Any], function: Callable[..., Array], *args: Any
) -> Any:
    with configured_as_client(config, get_worker().state.nthreads):
        return _sum_with_error(function(_opened(shard), *args) for shard in shards)


def _with_known_chunks(array: TableLike) -> Any:
    array = as_lazy_array(array)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _row_blocks(name: str, array: TableLike, heights: tuple[int, ...]) -> Sequence[Any]:
    if not is_lazy(array) and np.ndim(array) == 0:
        return [array] * len(heights)
    array = _with_known_chunks(array)
    if array.shape[0] != sum(heights):
        raise ValueError(f"X has {sum(heights)} rows, but {name} has shape {array.shape}")
    return list(array.rechunk((heights, *array.shape[1:])).to_delayed().ravel())


def share_out(
    sizes: list[int], holders: Sequence[Sequence[str]], threads: dict[str, int]
) -> list[str | None]:
    """A worker for each shard. Shards stay where they are, but for a worker's excess."""
    room = {name: sum(sizes) * count / sum(threads.values()) for name, count in threads.items()}
    owners: list[str | None] = [None] * len(sizes)
    for moving in (False, True):
        for shard in sorted(range(len(sizes)), key=lambda shard: -sizes[shard]):
            choices = [name for name in (room if moving else holders[shard]) if name in room]
            if owners[shard] is None and choices:
                best = max(choices, key=lambda name: (room[name], name in holders[shard], name))
                if moving or room[best] >= sizes[shard] / 2:
                    owners[shard], room[best] = best, room[best] - sizes[shard]
    return owners


class ClusterObjective(BaseObjective):
    """Shards are computed from the user's graph, so Dask can make them again if a worker dies."""

    def __init__(
        self,
        network: Network,
        X: TableLike,
        Y: TableLike,
        l2: float = 0.0,
        sample_weight: TableLike = None,
        label_smoothing: float = 0.0,
    ) -> None:
        try:
            self._client = get_client()
        except ValueError:
            raise ValueError(
                "training on Dask arrays needs a cluster: start a dask.distributed.Client first"
            ) from None
        X = _with_known_chunks(X)
        check_shape(X, network.sizes[0])
        heights = tuple(height for height in X.chunks[0] if height)
        self._starts = np.cumsum([0, *heights])
        named = {"X": X, "Y": Y, "sample_weight": sample_weight}
        blocks = zip(*(_row_blocks(*item, heights) for item in named.items()), strict=True)
        shape = delayed(network.copy(), traverse=False)
        self._shards = self._client.compute(
            [
                delayed(_checked_shard)(int(first), shape, *block, label_smoothing)
                for first, block in zip(self._starts, blocks, strict=False)
            ]
        )
        super().__init__(network, l2, X.shape[0], math.fsum(self._on_each(_weight_of)))

    def _on_each(self, function: Callable[..., Any], *lists: Any, **options: Any) -> list[Any]:
        futures = self._client.map(function, self._shards, *lists, pure=False, **options)
        return list(self._client.gather(futures))

    def _sum(self, function: Callable[..., Array], *args: Any) -> Array:
        """One task for each worker, over its shards."""
        holders, groups = self._client.who_has(self._shards), defaultdict(list)
        places = [holders.get(shard.key, ()) for shard in self._shards]
        owners = share_out(np.diff(self._starts).tolist(), places, self._client.nthreads())
        for shard, owner in zip(self._shards, owners, strict=True):
            groups[owner].append(shard)
        futures = [
            self._client.submit(
                _sum_on_worker,
                shards,
                get_config(),
                function,
                *args,
                pure=False,
                **({"workers": [worker], "allow_other_workers": True} if worker else {}),
            )
            for worker, shards in groups.items()
        ]
        total, error = _sum_with_error(x for pair in self._client.gather(futures) for x in pair)
        return np.asarray(total + error)

    def evaluate(self, network: Network, gradient: Array | None) -> float:
        sums = self._sum(_losses, network.copy(), self.total_weight, gradient is not None)
        value, penalty = float(sums[0]), self.l2 / self.total_weight
        with np.errstate(all="ignore"):
            for tensor in network.architecture.tensors:
                if tensor.penalized and penalty:
                    weights = network.params[tensor.span].astype(np.float64)
                    value += 0.5 * penalty * float(np.square(weights).sum())
                    if gradient is not None:
                        sums[1:][tensor.span] += penalty * weights
            if gradient is not None:
                gradient[:] = sums[1:]
        return value

    def sum_jacobian_products(self, network: Network, seconds: float) -> Array | None:
        deadline = time.time() + seconds
        products = self._sum(_jacobian_products, network, deadline)
        return None if seconds < math.inf and np.isnan(products).all() else products

    def take(self, rows: Array) -> Dataset:
        parts = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        parts = [part - first for part, first in zip(parts, self._starts, strict=False)]
        return local.concatenate([_opened(shard) for shard in self._on_each(_take, parts)])

    def outputs_and_targets(self, network: Network) -> tuple[Array, Array]:
        pairs = self._on_each(_outputs_and_targets, network=network.copy(), config=get_config())
        outputs, targets = zip(*pairs, strict=True)
        return np.concatenate(outputs), np.concatenate(targets)

    def descend(
        self,
        network: Network,
        rule: Rule,
        state: OptimizerState,
        order: Array | None,
        rates: Array,
        seconds: float,
    ) -> list[float]:
        if order is not None:
            raise ValueError("blocks are streamed whole, so shuffle must be True or False")
        losses, deadline = [], time.monotonic() + seconds
        for rate in rates.tolist():
            if rule.method == "plain":
                losses.append(self._full_step(network, rate, rule.clip_norm))
            else:
                losses.append(self._streamed_epoch(network, rule, state, rate, deadline))
            if not math.isfinite(losses[-1]) or time.monotonic() > deadline:
                break
        return losses

    def _full_step(self, network: Network, rate: float, clip_norm: float) -> float:
        loss, gradient = self.value_and_gradient(network)
        with np.errstate(all="ignore"):
            shrink = min(clip_norm / np.linalg.norm(gradient), 1) if clip_norm else 1
            updated = network.params - rate * shrink * gradient
        if not (math.isfinite(loss) and np.isfinite(updated).all()):
            return math.nan
        network.params[:] = updated
        return loss

    def _blocks(self, shuffle: bool, state: OptimizerState) -> Iterator[Dataset]:
        count = len(self._shards)
        for number in (
            shuffled_rows(count, state.seed + 1, state.n_steps) if shuffle else range(count)
        ):
            yield _opened(self._shards[number].result())

    def _streamed_epoch(
        self, network: Network, rule: Rule, state: OptimizerState, rate: float, deadline: float
    ) -> float:
        (passes, n_threads), total, n_rows = passes_of(network), 0.0, 0
        for data in self._blocks(rule.shuffle, state):
            seconds = deadline - time.monotonic()
            [loss] = passes.descend(data, rule, state, None, np.array([rate]), seconds, n_threads)
            total, n_rows = total + loss * len(data.Y), n_rows + len(data.Y)
            if not math.isfinite(total) or time.monotonic() > deadline:
                break
        return total / n_rows
