"""NSGA-II (Deb et al., 2002) over one class's threshold, with the second paper's settings.

pymoo ranks the fronts and measures crowding. The operators work on whole arrays: pymoo's own
driver, with an object for each individual, takes over ten times as long.
"""

import numpy as np
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from mintood.train.openset.thresholds.objectives import LOWEST, ClassOutcomes

POPULATION, GENERATIONS = 100, 1000
CROSSOVER_INDEX, MUTATION_INDEX = 2, 5
BETTER_WINS = 0.9


def search(outcomes: ClassOutcomes, cap: float, rng: np.random.Generator) -> float:
    """The largest threshold on the last generation's first front."""
    genes, ranks, crowding = _survivors(rng.uniform(LOWEST, cap, POPULATION), outcomes)
    for _ in range(GENERATIONS):
        parents = genes[_tournament(ranks, crowding, rng)]
        children = _mutated(_crossed(parents, rng), cap, rng)
        # Shuffled, since many thresholds tie, and a tie goes to the earlier.
        genes, ranks, crowding = _survivors(rng.permutation(np.append(genes, children)), outcomes)
    return float(genes[ranks == 0].max())


def _survivors(
    genes: np.ndarray, outcomes: ClassOutcomes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best genes, with their fronts' numbers and their crowding distances."""
    costs = -outcomes.objectives(genes)
    ranks, crowding = np.full(len(genes), len(genes)), np.zeros(len(genes))
    for rank, front in enumerate(NonDominatedSorting().do(costs, n_stop_if_ranked=POPULATION)):
        ranks[front], crowding[front] = rank, calc_crowding_distance(costs[front])
    kept = np.lexsort([-crowding, ranks])[:POPULATION]
    return genes[kept], ranks[kept], crowding[kept]


def _tournament(ranks: np.ndarray, crowding: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    first = rng.integers(POPULATION, size=POPULATION)
    second = (first + rng.integers(1, POPULATION, POPULATION)) % POPULATION
    same_rank, less_crowded = ranks[second] == ranks[first], crowding[second] > crowding[first]
    better = (ranks[second] < ranks[first]) | (same_rank & less_crowded)
    return np.where(better & (rng.random(POPULATION) < BETTER_WINS), second, first)


def _crossed(parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulated binary crossover."""
    first, second = parents.reshape(2, -1)
    draw = rng.random(len(first))
    spread = np.where(draw <= 0.5, 2 * draw, 1 / (2 - 2 * draw)) ** (1 / (CROSSOVER_INDEX + 1))
    middle, radius = (first + second) / 2, spread * abs(first - second) / 2
    return np.append(middle + radius, middle - radius)


def _mutated(genes: np.ndarray, cap: float, rng: np.random.Generator) -> np.ndarray:
    """Polynomial mutation."""
    draw = rng.random(len(genes))
    step = 1 - (2 * np.minimum(draw, 1 - draw)) ** (1 / (MUTATION_INDEX + 1))
    return (genes + step * (np.where(draw < 0.5, LOWEST, cap) - genes)).clip(LOWEST, cap)
