"""Start the workers of the subject and the reference."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from n3check.checks.audit import default_steps
from n3check.checks.sides import Sides
from n3check.compare.tolerance import Fixed
from n3check.core.fit import Subject
from n3check.core.job import Problem
from n3check.run.conditions import Change
from n3check.run.farm import LOCAL, Farm
from n3check.run.pool import Pool
from n3check.run.remote import Worker
from n3check.runcard.options import RUN_CHECKS
from n3check.subjects.case import Case


@contextmanager
def open_sides(
    pool: Pool,
    case: Case,
    problem: Problem,
    farm: Farm = LOCAL,
    *,
    checks: Collection[str] = (),
    ahead: bool = True,
) -> Iterator[Sides]:
    """`checks` run beside the case's. `ahead`: the reference starts while the subject does."""
    jobs, options = case.jobs(problem), case.options

    @contextmanager
    def fresh_subject(change: Change | None = None) -> Iterator[Subject]:
        job = change(jobs.subject) if change else jobs.subject
        with Worker(job, pool.progress, pool.limit) as worker:
            yield worker.fit(job)

    needs_reference = problem.abilities.stacks and not {*options.checks, *checks} <= set(RUN_CHECKS)
    same_code = jobs.stock.path == jobs.subject.path
    with (
        pool.fit(jobs.subject) as subject,
        pool.fit(jobs.reference, beside=None if needs_reference else jobs.subject) as reference,
        pool.fit(jobs.stock, jobs.subject)
        if same_code
        else pool.fit_on_demand(jobs.stock) as stock,
    ):
        if ahead and needs_reference:
            reference.ahead("start", options.replicas)
        yield Sides(
            subject=subject,
            reference=farm.around(reference, jobs.reference, pool.progress),
            stock=stock,
            fresh_subject=fresh_subject,
            vary=lambda other: open_sides(pool, case, other, farm, checks=checks, ahead=False),
            problem=problem,
            replicas=tuple(options.replicas),
            audit_steps=options.audit_steps or default_steps(problem, options.replicas),
            fixed=Fixed(**options.tolerances.model_dump()) if options.tolerances else None,
            progress=pool.progress,
            # An older commit's fit may have no stages, and one worker cannot train and audit.
            in_stages=jobs.subject.fit is None and same_code and needs_reference,
            conditions=tuple(options.conditions),
        )
