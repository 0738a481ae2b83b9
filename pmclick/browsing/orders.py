"""Clicks when the slots are read in an order that is not observed, and summed over."""

from functools import cache, partial, reduce
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pmclick.axes import IN_BOUNDS, barrier
from pmclick.browsing.base import TINY, PageClicks

# Up to this depth every order is summed over, through the 2^depth sets of slots already read.
EXACT_DEPTH = 6
_TIME_BINS = 12
# A GPU would otherwise multiply with ten bits of precision.
_product = partial(jnp.matmul, precision="highest")


class Outcomes(NamedTuple):
    """Arrays of shape (depth, pages). A slot may be allowed both outcomes, to sum it out."""

    clicked: Array  # the probability of a click once read, or 0 if that is ruled out
    skipped: Array
    unread: Array  # 1 if the slot may go unread


class Sorted(NamedTuple):
    """Read in descending score, and from the top among equals."""

    score: Array

    def mass(self, outcomes: Outcomes, stay: Array) -> Array:
        slot = jnp.arange(len(self.score))
        first, second = self.score[:, None], self.score[None]
        before = (first > second) | ((first == second) & (slot[:, None] < slot)[..., None])
        at_step = before.sum(axis=0) == slot[:, None, None]
        in_order = jax.tree.map(lambda values: (at_step * values).sum(axis=1), outcomes)

        def step(state: tuple[Array, Array], slot: tuple[Outcomes, Array]) -> tuple[tuple, None]:
            (reading, stopped), ((clicked, skipped, unread), stay) = state, slot
            stopped = stopped * unread + reading * clicked * (1 - stay)
            return (reading * (clicked * stay + skipped), stopped), None

        start = jnp.ones_like(outcomes.clicked[0]), jnp.zeros_like(outcomes.clicked[0])
        reading, stopped = jax.lax.scan(step, start, (in_order, stay))[0]
        return reading + stopped


class Subsets(NamedTuple):
    """A Plackett-Luce order, summed over exactly. `turn` ranks the clicks in time, or is 0."""

    log_score: Array
    turn: Array | None = None

    def mass(self, outcomes: Outcomes, stay: Array) -> Array:
        clicked, skipped, unread = outcomes
        score, depth = jnp.exp(self.log_score), len(clicked)
        reading, total = jnp.ones_like(clicked[:1]), jnp.zeros_like(clicked[0])
        for step in range(depth):
            outside, outside_next = (_outside(depth, size) for size in (step, step + 1))
            unseen = partial(_product, outside_next.astype(score.dtype))
            leaving = reading / _product(outside.astype(score.dtype), score)
            on_click, on_skip = (
                _arrivals(_moves(depth, step), leaving, score * p) for p in (clicked, skipped)
            )
            if self.turn is not None:
                earlier = (self.turn[:, None] > self.turn) & (self.turn > 0)
                waiting = unseen(earlier.astype(score.dtype)) * (1 - outside_next.T[..., None])
                on_click, on_skip = (p * (waiting.sum(axis=0) == 0) for p in (on_click, on_skip))
            total += (1 - stay[step]) * (on_click * (unseen(1 - unread) == 0)).sum(axis=0)
            reading = stay[step] * on_click + on_skip
        return total + reading[0]


type _Moves = tuple[tuple[int, int, int], ...]


@cache
def _outside(depth: int, size: int) -> np.ndarray:
    """Return which slots are outside each set of this size."""
    sets = combinations(range(depth), size)
    # JAX keeps an array at the precision that it first met, so this must not have 64 bits.
    return np.array([[k not in held for k in range(depth)] for held in sets], np.int32)


@cache
def _moves(depth: int, size: int) -> _Moves:
    """Return each way to read one more slot: the set reached, the set left and the slot."""
    now, after = (list(combinations(range(depth), n)) for n in (size, size + 1))
    return tuple(
        (reached, now.index(held[:i] + held[i + 1 :]), slot)
        for reached, held in enumerate(after)
        for i, slot in enumerate(held)
    )


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _arrivals(moves: _Moves, a: Array, b: Array) -> Array:
    """Add a[j]·b[k] to row i for each (i, j, k) of `moves`. Every row has equally many."""
    a, b = barrier((a, b))
    ways = np.array(sorted(moves), np.int32).reshape(max(moves)[0] + 1, -1, 3)
    products = (
        a.at[j].get(**IN_BOUNDS) * b.at[k].get(**IN_BOUNDS) for _, j, k in ways.transpose(1, 2, 0)
    )
    return barrier(reduce(jnp.add, products))


def _arrival_slopes(moves: _Moves, both: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    # These are sums of the same kind, where JAX's own would scatter, at over twice the cost.
    a, b = both
    return (
        _arrivals(tuple((j, i, k) for i, j, k in moves), slope, b),
        _arrivals(tuple((k, i, j) for i, j, k in moves), slope, a),
    )


_arrivals.defvjp(lambda moves, a, b: (_arrivals(moves, a, b), (a, b)), _arrival_slopes)


class Race(NamedTuple):
    """A Plackett-Luce order on a deep page, as a race of exponential clocks.

    Time is cut into bins, and slots that share a bin are read downwards or upwards at even odds.
    Each slot's λ is that of its expected step. The result is still an exact distribution.
    """

    log_score: Array
    shown: Array

    def mass(self, outcomes: Outcomes, stay: Array) -> Array:
        (clicked, skipped, unread), (log_score, shown) = outcomes, self
        score, steps = jnp.exp(log_score), jnp.arange(len(shown))[:, None, None]
        expected = (score[:, None] / (score[:, None] + score)).sum(axis=0) - 0.5
        stay = (jnp.maximum(1 - jnp.abs(expected - steps), 0) * stay[:, None, None]).sum(axis=0)

        first = -jax.nn.logsumexp(log_score, axis=0) - 1
        last = jax.nn.logsumexp(-log_score, axis=0, b=shown) - 0.5
        edges = jnp.exp(first + (last - first) * jnp.linspace(0, 1, _TIME_BINS - 1)[:, None])
        waiting = jnp.exp(-jnp.minimum(score[:, None] * edges, 60))
        waiting = jnp.pad(
            waiting, ((0, 0), (1, 1), (0, 0)), constant_values=((0, 0), (1, 0), (0, 0))
        )
        goes_on = clicked * stay + skipped
        passed = goes_on[:, None] + waiting * (unread - goes_on)[:, None]
        stops = (clicked * (1 - stay))[:, None] * (waiting[:, :-1] - waiting[:, 1:])

        def step(state: tuple[Array, ...], slot: tuple[Array, Array]) -> tuple[tuple, None]:
            (none, down, up), (passed, stops) = state, slot
            down = down * passed[:-1] + none[1:] * stops
            return (none * passed, down, up * passed[1:] + none[:-1] * stops), None

        start = jnp.ones_like(passed[0]), jnp.zeros_like(stops[0]), jnp.zeros_like(stops[0])
        none, down, up = jax.lax.scan(step, start, (passed, stops))[0]
        return none[-1] + (down + up).sum(axis=0) / 2


type Order = Sorted | Subsets | Race


class OrderedClicks(PageClicks):
    """With probability `gate`, read as in DCM, in one of `orders`. `stay` is λ for each step.

    `r` has the shape (pages, depth), and the orders' arrays have the shape (depth, pages).
    """

    pytree_data_fields = ("r", "gate", "stay", "orders")

    def __init__(
        self, r: Array, gate: Array, stay: Array, orders: list[tuple[ArrayLike, Order]]
    ) -> None:
        self.r, self.gate, self.stay, self.orders = r, gate, stay, orders
        super().__init__(r.shape)

    def _mass(self, yes: Array, no: Array, *, timed: bool = False) -> Array:
        """Return the probability that each slot has an outcome that `yes` or `no` allows."""
        outcomes = Outcomes((yes * self.r).T, (no * (1 - self.r)).T, no.T)
        mass = (1 - self.gate) * no.prod(axis=-1)
        for share, order in self.orders:
            if isinstance(order, Subsets) and not timed:
                order = Subsets(order.log_score)
            mass += self.gate * share * order.mass(outcomes, self.stay)
        return jnp.maximum(mass, TINY)

    def _click_shares(self, yes: Array, no: Array) -> Array:
        # The mass is linear in each slot's `yes`, so the slope is the part in which it is clicked.
        return jax.grad(lambda yes: jnp.log(self._mass(yes, no)).sum())(yes)

    @property
    def mean(self) -> Array:
        return self._click_shares(jnp.ones_like(self.r), jnp.ones_like(self.r))

    def conditional(self, clicks: Array) -> Array:
        slots, clicks = jnp.arange(self.r.shape[-1]), (clicks > 0).astype(self.r.dtype)

        def given_above(k: Array) -> Array:
            yes, no = jnp.where(slots < k, clicks, 1), jnp.where(slots < k, 1 - clicks, 1)
            return self._click_shares(yes, no)[:, k]

        return jax.lax.map(given_above, slots).T

    def weighted_log_prob(self, clicks: Array, weight: ArrayLike) -> Array:
        def one(clicks: Array) -> Array:
            return jnp.log(self._mass(clicks, 1 - clicks, timed=True))

        clicks = jnp.broadcast_to(clicks > 0, jnp.broadcast_shapes(clicks.shape, self.r.shape))
        each = jnp.vectorize(one, signature="(p,d)->(p)")(clicks.astype(self.r.dtype))
        return jnp.broadcast_to(weight, self.r.shape)[..., 0] * each

    def unclicked_log_prob(self, weight: Array) -> Array:
        # With no click to stop at, the order does not matter.
        skipped = barrier((1 - self.r).T)
        mass = 1 - self.gate + self.gate * reduce(jnp.multiply, skipped)
        return weight[:, 0] * jnp.log(jnp.maximum(mass, TINY))
