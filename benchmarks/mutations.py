"""Make small mechanical changes to the stacked code, and see whether the checks notice.

The sites are all operators, comparisons, numbers and axes in the functions below. A seeded
shuffle picks among them, so no check was written with any of them in mind.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType
from typing import Any

import numpy as np
from harness import Task, fit, problem_of, run_checks

import n3check
from n3check.launch.pool import Pool
from n3check.probe.plan import Plan
from n3check.probe.trace import ReplicaTrace

#: By module and class.
_FUNCTIONS = {
    ("stacked.multidense", "MultiDense."): "call",
    ("stacked.optimizer", ""): "replica_norms clip JoinedOptimizer.apply",
    ("stacked.stopper", ""): "broken",
    ("stacked.stopper", "StackedStopper."): "observe outcomes returned_weights",
    ("stacked.loop", "TrainingLoop."): "_one_pass",
    ("stacked.recorder", ""): "_losses_of step_of",
    ("pdf.stacked_pdf", "StackedPdf."): "__init__ constants __call__ _fitted _normalisations",
    ("pdf.stacked_model", "StackedPdfModel."): (
        "_multipliers losses _lambdas _chi2 _penalties results"
    ),
    ("pdf.stacked_chi2", ""): "OfModes.__call__ OfPoints.__call__ _sorted _squared_pulls",
    ("pdf.stacked_tables", ""): "StackedTables._places StackedTables._quadratic_form _quadratic",
}
_OPERATORS: dict[type, type] = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd, ast.USub: ast.UAdd,
    ast.Lt: ast.LtE, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip
#: A mutant meets these in turn, until one of them does not agree.
_RUNCARDS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("quick.yml", {}),
    ("one_point.yml", {}),
    ("many.yml", {}),
    ("schedule.yml", {}),
    ("basic.yml", {"parameters.epochs": 20}),
)


def _parse(module: str) -> ast.Module:
    path = Path(n3check.__file__).parent / "fits" / f"{module.replace('.', '/')}.py"
    return ast.parse(path.read_text())


def _sites(tree: ast.AST, function: str) -> list[Any]:
    node: Any = tree
    for name in function.split("."):
        node = next(child for child in node.body if getattr(child, "name", None) == name)
    return [
        inner
        for statement in node.body
        for inner in ast.walk(statement)
        if (isinstance(inner, ast.Constant) and type(inner.value) in (int, float))
        or (isinstance(inner, ast.BinOp | ast.UnaryOp) and type(inner.op) in _OPERATORS)
        or (isinstance(inner, ast.Compare) and type(inner.ops[0]) in _OPERATORS)
    ]


@dataclass(frozen=True)
class Mutation:
    module: str
    function: str
    site: int

    def mutate(self) -> tuple[ast.Module, str]:
        tree = _parse(self.module)
        node = _sites(tree, self.function)[self.site]
        before = ast.unparse(node)
        if isinstance(node, ast.Constant):
            value: Any = node.value
            changed = value * 2 if isinstance(value, float) else value - 1
            node.value = changed if value else value + 1
        elif isinstance(node, ast.Compare):
            node.ops[0] = _OPERATORS[type(node.ops[0])]()
        else:
            node.op = _OPERATORS[type(node.op)]()
        place = f"{self.module}:{node.lineno}:{node.col_offset}"
        return tree, f"{place} {before[:70]} -> {ast.unparse(node)[:70]}"

    @property
    def name(self) -> str:
        return self.mutate()[1]

    @contextmanager
    def planted(self) -> Iterator[None]:
        code = compile(self.mutate()[0], self.module, "exec")
        for name in self.function.split("."):
            code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
        function = resolve_name(f"n3check.fits.{self.module}:{self.function}")
        right, function.__code__ = function.__code__, code
        try:
            yield
        finally:
            function.__code__ = right


def all_mutations() -> list[Mutation]:
    mutations = [
        Mutation(module, owner + function, site)
        for (module, owner), functions in _FUNCTIONS.items()
        for function in functions.split()
        for site in range(len(_sites(_parse(module), owner + function)))
    ]
    return [mutations[index] for index in np.random.default_rng(0).permutation(len(mutations))]


def tasks(indices: range) -> Iterator[Task]:
    return (Task(hunt, (index,)) for index in indices)


def hunt(pool: Pool, index: int) -> dict[str, Any]:
    mutation = all_mutations()[index]
    for runcard, overrides in _RUNCARDS:
        overrides = overrides | {"n3check.diagnose": False}
        report = run_checks(pool, runcard, overrides, mutation, until_failure=True)
        if report.verdict != "agree":
            wanted = "fail" if report.verdict == "disagree" else "error"
            check = next(check for check in report.checks if check.status == wanted)
            how = f"{runcard}: {check.name}: {check.summary[:90]}"
            return {"mutation": mutation.name, "verdict": report.verdict, "how": how}
    same = all(_changes_no_bit(pool, mutation, *runcard) for runcard in _RUNCARDS)
    return {"mutation": mutation.name, "verdict": "agree", "changes_no_bit": same}


def _changes_no_bit(
    pool: Pool, mutation: Mutation, runcard: str, overrides: dict[str, Any]
) -> bool:
    problem = problem_of(runcard, overrides)
    plan = Plan(tuple(problem.card.n3check.replicas))
    mutant, plain = (fit(pool, problem, "parallel", plan, own).replicas for own in (mutation, None))
    return all(
        (own.outcome, own.results) == (plain[number].outcome, plain[number].results)
        and all(map(np.array_equal, _arrays(own), _arrays(plain[number])))
        for number, own in mutant.items()
    )


def _arrays(replica: ReplicaTrace) -> list[np.ndarray]:
    return [*replica.history, replica.digests, replica.weights, *replica.curves.values()]


def summary(rows: list[dict[str, Any]]) -> str:
    verdicts = [row["verdict"] for row in rows]
    caught, crashed, survived = map(verdicts.count, ("disagree", "untested", "agree"))
    harmless = sum(row.get("changes_no_bit", False) for row in rows)
    return (
        f"of {len(rows)} mutants: {caught} caught, {crashed} untested, {survived} survive, "
        f"of which {harmless} change no bit"
    )
