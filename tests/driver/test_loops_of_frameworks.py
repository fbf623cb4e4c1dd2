"""`n3check.Loops` on PyTorch, on optax, and on the stacked layers of the package `tabm`."""

import runpy

import pytest
from support import ROOT, slow

import n3check
from n3check.driver.request import Request
from n3check.driver.run import Run
from n3check.driver.setup import Setup
from n3check.launch.pool import Pool

pytestmark = pytest.mark.keras  # as slow


@pytest.fixture(scope="module")
def check():
    """The tests share their workers, since importing a framework takes longer than a check."""
    with Pool() as pool:

        def check(loops, checks=None):
            with Run(Setup.of(Request(None, subject=loops, checks=checks)), pool=pool) as run:
                return {name: run.check(name) for name in run.setup.checks}

        yield check


def example(package, file, name):
    pytest.importorskip(package)
    return runpy.run_path(str(ROOT / "examples" / "loops" / f"{file}_ensemble.py"))[name]


@pytest.mark.parametrize("framework", ["torch", "optax"])
def test_the_right_example_agrees(check, framework):
    results = check(example(framework, framework, "right"))
    assert [own.status for own in results.values()] == ["pass"] * 4, results


@pytest.mark.parametrize(
    ("framework", "name", "place", "phase", "cause"),
    [
        ("torch", "shared_clipping", "model.0.weight", "clipping", "shared-clip-norm"),
        ("torch", "mean_over_members", "model.0.weight", "backward", "mean-over-replicas"),
        ("torch", "shared_statistic", "model.1.running_mean", "update", None),
        ("optax", "shared_clipping", "weights.hidden mu", "update", None),
        slow("optax", "mean_over_members", "weights.hidden mu", "update", None),
        slow("optax", "shared_statistic", "after weights.hidden", "forward", None),
    ],
)
def test_a_coupling_is_placed_at_the_first_update(check, framework, name, place, phase, cause):
    found = check(example(framework, framework, name), "losses")["losses"].divergence
    assert (found.epoch, found.place, found.phase, found.cause) == (0, place, phase, cause), found
    assert cause or "neighbours" in found.traits


@pytest.mark.parametrize("draw", [4, 15], ids=["a bias that never moves", "NAdam in float64"])
def test_a_right_loop_of_the_benchmark_agrees(check, draw):
    pytest.importorskip("torch")
    results = check(runpy.run_path(str(ROOT / "benchmarks" / "right_loops.py"))["drawn"](draw)[1])
    assert [own.status for own in results.values()] == ["pass"] * 4, results


def tabm_loops(centred):
    torch, tabm = map(pytest.importorskip, ("torch", "tabm"))
    nn, x = torch.nn, torch.randn(32, 4, generator=torch.Generator().manual_seed(0))

    class Linear(nn.Module):
        """tabm holds a weight as (in, out), and `nn.Linear` as (out, in)."""

        def __init__(self, *shape):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(shape) / 2)
            self.bias = nn.Parameter(torch.randn(shape[1]))

        def forward(self, h):
            return nn.functional.linear(h, self.weight.T, self.bias)

    class Centre(nn.Module):
        def forward(self, h):
            return h - (h.flatten(0, -2) if centred else h).mean(0)

    def member(seed):
        torch.manual_seed(seed)
        return nn.Sequential(Linear(4, 8), nn.ReLU(), Centre(), Linear(8, 1))

    def training(model, inputs):
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)

        def step(state, index):
            optimizer.zero_grad()
            losses = (model(inputs)[..., 0] - inputs[..., 0].sin()).square().mean(0)
            losses.sum().backward()
            optimizer.step()
            return state, losses

        return {"model": model, "optimizer": optimizer}, step

    def stacked(seeds):
        k, members = len(seeds), [member(seed).state_dict() for seed in seeds]
        first, last = tabm.LinearEnsemble(4, 8, k=k), tabm.LinearEnsemble(8, 1, k=k)
        model = nn.Sequential(first, nn.ReLU(), Centre(), last)
        model.load_state_dict({n: torch.stack([own[n] for own in members]) for n in members[0]})
        return training(model, x[:, None].expand(-1, k, -1))

    return n3check.Loops(lambda seed: training(member(seed), x), stacked)


def test_the_stacked_layers_of_tabm_agree_and_a_statistic_between_them_is_placed(check):
    results = check(tabm_loops(centred=False))
    assert [own.status for own in results.values()] == ["pass"] * 4, results
    found = check(tabm_loops(centred=True), "losses")["losses"].divergence
    assert (found.epoch, found.place, found.phase) == (0, "2", "forward"), found
