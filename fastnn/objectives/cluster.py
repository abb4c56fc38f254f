"""The objective on Dask arrays. The rows stay on the workers, and only sums come back."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import reduce
from typing import Any

import numpy as np
from dask.delayed import delayed
from distributed import get_client, get_worker

from fastnn.backends.config import get_config
from fastnn.backends.interface import Dataset, Rule, Units
from fastnn.backends.randomness import shuffled_rows
from fastnn.backends.state import OptimizerState
from fastnn.model.dataset import as_dataset
from fastnn.model.lazy import as_lazy_array, configured_as_client
from fastnn.model.network import Network
from fastnn.objectives import rows as local
from fastnn.objectives.base import BaseObjective
from fastnn.objectives.batches import concatenate, take
from fastnn.objectives.columns import Ranges
from fastnn.objectives.own_loss import LossFunction, checked_function
from fastnn.support.arrays import Array, TableLike, aligned_zeros
from fastnn.support.inputs import check_finite, check_shape, is_lazy

# A dataset's fields. Dask can weigh and move a tuple of arrays, and leaves heavy ones in place.
Shard = tuple[Any, ...]


def _packed(data: Dataset) -> Shard:
    return tuple(getattr(data, field.name) for field in fields(data))


def _realigned(value: Any) -> Any:
    """An array that came over the network lies wherever its message put it: perhaps unaligned."""
    if isinstance(value, Units):
        return Units(*(_realigned(getattr(value, field.name)) for field in fields(value)))
    return np.require(value, requirements="A") if isinstance(value, np.ndarray) else value


def _opened(shard: Shard, **reading: Any) -> Dataset:
    data = Dataset(*map(_realigned, shard))
    return replace(data, **{name: _realigned(value) for name, value in reading.items()})


def _checked_shard(first_row: int, network: Network, *data: Any) -> Shard:
    try:
        dataset = as_dataset(network.architecture, network.dtype, *data)
        check_finite("X", dataset.X, network.dtype)
    except ValueError as error:
        raise ValueError(f"in the block that starts at row {first_row}, {error}") from None
    return _packed(dataset)


def _weight_of(shard: Shard) -> float:
    return _opened(shard).total_weight


def _losses(
    data: Dataset,
    network: Network,
    loss: LossFunction | None,
    total_weight: float,
    with_gradient: bool,
) -> Array:
    """The shard's part of the mean loss, then of its gradient if that is wanted."""
    gradient = aligned_zeros(len(network.params), network.dtype) if with_gradient else None
    value = local.evaluate(network, data, loss, total_weight, 0.0, gradient)
    return np.concatenate([[value], () if gradient is None else gradient])


def _jacobian_products(
    data: Dataset, network: Network, total_weight: float, deadline: float
) -> Array:
    """NaN, if the time runs out. The deadline is by the wall clock, which machines share."""
    products = local.sum_jacobian_products(data, network, total_weight, deadline - time.time())
    return np.array(np.nan) if products is None else products


def _ranges(shard: Shard) -> tuple[Ranges, Ranges]:
    return local.ranges(_opened(shard))


def _outputs_and_targets(
    shard: Shard, network: Network, config: dict[str, Any]
) -> tuple[Array, Array]:
    data = _opened(shard)
    with configured_as_client(config):
        return network.predict(data.X), data.Y


def _take(shard: Shard, rows: Array) -> Shard:
    return _packed(take(_opened(shard), rows))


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
    shards: list[Shard],
    reading: dict[str, Any],
    config: dict[str, Any],
    function: Callable[..., Array],
    *args: Any,
) -> Any:
    with configured_as_client(config, get_worker().state.nthreads):
        return _sum_with_error(function(_opened(shard, **reading), *args) for shard in shards)


def _with_known_chunks(array: TableLike) -> Any:
    array = as_lazy_array(array)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _row_blocks(name: str, array: TableLike, heights: tuple[int, ...]) -> Sequence[Any]:
    if not is_lazy(array) and np.ndim(array) == 0:
        return [array] * len(heights)
    if name == "sample_weight" and np.ndim(array) == 2 and np.shape(array)[0] == 1:
        return [array] * len(heights)  # one weight for each output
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
        *,
        loss: LossFunction | None = None,
        frozen: Iterable[int] = (),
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
        has_own_loss = checked_function(loss) is not None
        shape = delayed(network.copy(), traverse=False)
        self._shards = self._client.compute(
            [
                delayed(_checked_shard)(int(first), shape, *block, label_smoothing, has_own_loss)
                for first, block in zip(self._starts, blocks, strict=False)
            ]
        )
        total_weight = math.fsum(self._on_each(_weight_of))
        super().__init__(network, l2, X.shape[0], total_weight, loss, frozen)

    def _reading(self) -> dict[str, Any]:
        """The fields of a dataset that say how to read it, and are not kept with the shards."""
        return {"units": self.units, "frozen": self.frozen}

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
                self._reading(),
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
        sums = self._sum(
            _losses, network.copy(), self.own_loss, self.total_weight, gradient is not None
        )
        slopes = None if gradient is None else sums[1:]
        penalty = self.l2 / self.total_weight
        value = float(sums[0]) + local.add_penalty(
            network, self.units, self.frozen, penalty, slopes
        )
        if gradient is not None:
            with np.errstate(over="ignore"):
                gradient[:] = slopes
        return value

    def sum_jacobian_products(self, network: Network, seconds: float) -> Array | None:
        products = self._sum(_jacobian_products, network, self.total_weight, time.time() + seconds)
        return None if seconds < math.inf and np.isnan(products).all() else products

    def ranges(self) -> tuple[Ranges, Ranges]:
        of_inputs, of_targets = zip(*self._on_each(_ranges), strict=True)
        return reduce(Ranges.merged, of_inputs), reduce(Ranges.merged, of_targets)

    def blocks(self, shuffle: bool, state: OptimizerState) -> Iterator[Dataset]:
        count = len(self._shards)
        order = shuffled_rows(count, state.seed + 1, state.n_steps) if shuffle else range(count)
        for number in order:
            yield _opened(self._shards[number].result(), **self._reading())

    def take(self, rows: Array) -> Dataset:
        of_shards = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        of_shards = [part - first for part, first in zip(of_shards, self._starts, strict=False)]
        parts = self._on_each(_take, of_shards)
        return concatenate([_opened(part, **self._reading()) for part in parts])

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
        for points in rates.reshape(len(rates), -1):
            if rule.method == "plain":
                losses.append(self._full_step(network, float(points[0]), rule.clip_norm))
            else:
                losses.append(self._streamed_epoch(network, rule, state, points, deadline))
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

    def _streamed_epoch(
        self, network: Network, rule: Rule, state: OptimizerState, points: Array, deadline: float
    ) -> float:
        """`points` are the rates at even spaces through the epoch. Each block gets its stretch."""
        places = np.linspace(0, self.n_rows, len(points))
        total, n_done = 0.0, 0
        for data in self.blocks(rule.shuffle, state):
            size = len(data.Y)
            rates = np.interp(np.linspace(n_done, n_done + size, len(points)), places, points)
            seconds = deadline - time.monotonic()
            [loss] = local.descend(
                network, data, self.own_loss, rule, state, None, rates[None, :], seconds
            )
            total += loss * size
            n_done += size
            if not math.isfinite(total) or time.monotonic() > deadline:
                break
        return total / n_done
