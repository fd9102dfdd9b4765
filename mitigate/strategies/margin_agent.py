"""RL-RBN's agent: offline Q-learning of whether to keep, raise or lower a group's margin."""

import torch
from torch import Tensor, nn
from torch.nn import functional

MOVES = (-1, 0, 1)
HIDDEN_SIZE = 10
SWEEPS, STEPS_PER_SWEEP = 40, 50


def learn_policy(
    states: Tensor,
    actions: Tensor,
    rewards: Tensor,
    next_states: Tensor,
    sizes: tuple[int, ...],
    discount: float,
) -> Tensor:
    """The best index into `MOVES` for every state. A state is one index into each of `sizes`."""

    def encode(rows: Tensor) -> Tensor:
        parts = (functional.one_hot(rows[:, i], size) for i, size in enumerate(sizes))
        return torch.cat(list(parts), dim=1).float()

    rewards = rewards.float() / rewards.abs().max().clamp_min(1e-12)
    now, then = encode(states), encode(next_states)
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        torch.default_generator.manual_seed(0)
        network = nn.Sequential(
            nn.Linear(sum(sizes), HIDDEN_SIZE),
            nn.Tanh(),
            nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
            nn.Tanh(),
            nn.Linear(HIDDEN_SIZE, len(MOVES)),
        )
        optimizer = torch.optim.Adam(network.parameters(), lr=1e-2)
        for _ in range(SWEEPS):
            targets = rewards + discount * network(then).detach().amax(1)
            for _ in range(STEPS_PER_SWEEP):
                optimizer.zero_grad()
                functional.mse_loss(
                    network(now).gather(1, actions[:, None])[:, 0], targets
                ).backward()
                optimizer.step()
        every_state = torch.cartesian_prod(*map(torch.arange, sizes))
        return network(encode(every_state)).argmax(1).view(sizes)
